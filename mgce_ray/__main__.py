from mgce_ray.cli import main

main()
