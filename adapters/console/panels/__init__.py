"""The pages about the bridge as a whole. Each has a module here and a template in `templates/panels/`."""
