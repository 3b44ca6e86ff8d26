"""`python -m gaussviz`, which is also what `torchrun -m gaussviz` starts."""

from gaussviz.cli import main

main()
