"""`python -m tokgate`."""

from tokgate.cli import main

main()
