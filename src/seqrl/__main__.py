from seqrl.cli import program

raise SystemExit(program())
