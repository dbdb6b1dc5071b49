#!/bin/sh
# Installs or upgrades dingbridge as a systemd service. Run it as root.
# Give it the argument `nodes` on a machine that is one of several.
# It keeps the config, secrets and state that it finds, and starts nothing. See docs/deployment.md.
set -eu
cd "$(dirname "$0")"
umask 022
example=${1:-systemd}
case $example in
    systemd | nodes) ;;
    *) echo "usage: install.sh [nodes]" >&2; exit 2 ;;
esac

# SOURCE TARGET
add_once() {
    [ -e "$2" ] || install -o root -g dingbridge -m 640 "$1" "$2"
}

for program in bwrap git; do
    command -v $program >/dev/null || { echo "$program is missing: install the packages bubblewrap and git" >&2; exit 1; }
done
"${PYTHON:-python3}" -m venv /opt/dingbridge
/opt/dingbridge/bin/pip install --quiet --disable-pip-version-check -c ../constraints.txt "..[postgres]"

# The home holds the agent's login and git's credentials. It is apart from the state, so that backups leave them out.
id dingbridge >/dev/null 2>&1 ||
    useradd --system --user-group --home-dir /var/lib/dingbridge-home --shell /usr/sbin/nologin dingbridge
for folder in /var/lib/dingbridge /var/lib/dingbridge-home /srv/dingbridge; do
    [ -d $folder ] || install -d -o dingbridge -g dingbridge -m 700 $folder
done
install -d -o root -g dingbridge -m 750 /etc/dingbridge
add_once "$example/config.toml" /etc/dingbridge/config.toml
add_once "$example/bridge.env" /etc/dingbridge/.env
install -D -m 644 dingbridge.service /etc/systemd/system/dingbridge.service
