"""Collection: fills a data set with demonstrations."""
