# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash
#
# A round of unmodified programs between two nodes of either personality.

# shellcheck source=tools/tests/wire/roce.sh
source /opt/rnic/src/tools/tests/wire/roce.sh

GID=$RNIC_GID SERVER_ADDRESS=$(peer 0) PATH_MTU=1024 FAMILY=4

nvme_round() { ((RNIC_NODE == 0)) || check_output "NVMe-oF with verified data, $SETTING" 'err= 0.*READ: ' _use_nvme; }

# each_program COMMAND...: runs the programs, and after each the command with its name.
each_program() {
	local operation ended='return status 0'
	pings rping "$SERVER_ADDRESS"
	"$@" rping
	pair ucmatose cm "$ended" "$ended" \
		ucmatose -p "$PORT" -c 2 -b "$SERVER_ADDRESS" -- ucmatose -p "$PORT" -c 2 -s "$SERVER_ADDRESS"
	"$@" ucmatose
	for operation in rc srq; do
		pingpong "ibv_${operation}_pingpong" -e
		"$@" "ibv_${operation}_pingpong"
	done
	for operation in send write read atomic; do
		roce_perftest $operation
		"$@" "ib_${operation}_bw"
	done
	nvme_round
	barrier nvme
	"$@" NVMe-oF
}

on_server check 'NVMe-oF is served' nvme_export "$SERVER_ADDRESS"
barrier served
