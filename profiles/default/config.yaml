# Snakemake loads this by itself, and it overrides --profile, so it holds only what suits any site.
rerun-incomplete: true
scheduler: greedy
