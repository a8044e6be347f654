"""What the Snakemake rules call: planning jobs while the workflow is read, and running them."""
