from bridge.app.cli import main

main(prog_name="dingbridge")
