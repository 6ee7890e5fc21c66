#!/usr/bin/env bash
# Succeeds if the container's server is ready. A flag or a file may have set its port, so the kernel is asked for that.
set -eu

process=$(find /proc/[0-9]*/exe -lname /opt/reprise/bin/reprise -printf '%h\n' 2>/dev/null | sort -V | head -n 1)
sockets=$(readlink "${process:?reprise is not running}"/fd/* || true)
# The columns are the local address, the state (0A is listening) and the socket's inode.
port=$(SOCKETS=$sockets awk '$4 == "0A" && index(ENVIRON["SOCKETS"], "socket:[" $10 "]") {
    sub(/.*:/, "", $2); print $2; exit }' /proc/net/tcp*)

exec 3<>"/dev/tcp/127.0.0.1/$((16#${port:?reprise is not listening}))"
printf 'GET /health HTTP/1.0\r\n\r\n' >&3
read -r _ status reason <&3
echo "$status $reason"
[[ $status == 200 ]]
