"""What a run needs to know of each kind of network: its data and its metrics."""
