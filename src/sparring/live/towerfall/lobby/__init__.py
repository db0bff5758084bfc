"""What towerfall adds to the site: its rooms, their pictures, and a person's controls."""
