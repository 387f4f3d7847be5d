from pyg_skeleton.cli.process import run_process

run_process()
