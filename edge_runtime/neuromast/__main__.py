from neuromast.cli.main import main

raise SystemExit(main())
