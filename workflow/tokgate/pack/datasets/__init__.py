"""A study's datasets: dividing their text into parts, and joining the parts' shards."""
