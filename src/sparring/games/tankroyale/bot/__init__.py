"""All of a bot but its network: from the ticks that it is sent, to the intents that it sends.

The simulator, live play and the collector compile these files, and an exported bot runs copies of
them as they are. So they import only `math`, one another, and the decorators of kernels/rule.py.
"""
