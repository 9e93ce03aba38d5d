from workmem_dist.cli import main

main()
