"""What each language pays in tokens, and the gate's checks. docs/metrics.md defines them."""
