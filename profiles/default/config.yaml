# Snakemake loads this by itself, and it overrides --profile, so it holds only what suits any site.
rerun-incomplete: true
rerun-triggers: mtime  # the proofs cover all the other triggers
scheduler: greedy
