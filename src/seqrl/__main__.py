from seqrl.cli import main

raise SystemExit(main())
