#!/bin/sh
# Installs or upgrades dingbridge as a systemd service, with the agent under a second account. Run it as root.
# It keeps the config, secrets and state that it finds, and starts nothing. See docs/deployment.md.
set -eu
cd "$(dirname "$0")"
umask 022

add_account() {
    id "$1" >/dev/null 2>&1 || useradd --system --user-group --home-dir "/var/lib/$1" --shell /usr/sbin/nologin "$1"
    install -d -o "$1" -g "$1" -m 700 "/var/lib/$1"
}

# SOURCE TARGET OWNER GROUP MODE
add_once() {
    [ -e "$2" ] || install -o "$3" -g "$4" -m "$5" "$1" "$2"
}

visudo -cqf systemd/sudoers
"${PYTHON:-python3}" -m venv /opt/dingbridge
/opt/dingbridge/bin/pip install --quiet --disable-pip-version-check -c ../constraints.txt ..

add_account dingbridge
add_account dingbridge-agent
install -d -o dingbridge-agent -g dingbridge -m 770 /srv/dingbridge
install -d -o root -g dingbridge -m 750 /etc/dingbridge
add_once systemd/config.toml /etc/dingbridge/config.toml root dingbridge 640
add_once systemd/bridge.env /etc/dingbridge/.env root dingbridge 640
add_once systemd/agent.env /etc/dingbridge-agent.env root dingbridge-agent 640

install -D -m 755 systemd/dingbridge-agent /usr/local/libexec/dingbridge-agent
install -m 440 systemd/sudoers /etc/sudoers.d/dingbridge
install -D -m 644 dingbridge.service /etc/systemd/system/dingbridge.service
