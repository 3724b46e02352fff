from memgym_envs.cli import main

main()
