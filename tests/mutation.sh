# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What tests/mutants and tests/kernel-mutants share. The caller's arguments name the wanted mutants.

wanted=" $* " caught=0 missed=0

is_wanted() { [[ $wanted == '  ' || $wanted == *" $1 "* ]]; }

# mutated NAME FILE OLD NEW: prints the project's file with its first OLD replaced.
mutated() {
	local name=$1 file=$2 old=$3 new=$4 text
	text=$(<"$PROJECT/$file")
	[[ $text == *"$old"* ]] || die "$name: $file no longer has '$old'"
	printf '%s\n' "${text/"$old"/"$new"}"
}

# judge NAME TEST LOG FAILURE MESSAGE: the mutant is caught if the log has both texts.
judge() {
	local name=$1 test=$2 log=$3 failure=$4 message=$5
	if [[ $log == *"$failure"* && $log == *"$message"* ]]; then
		echo "ok $name: caught by $test"
		caught=$((caught + 1))
	else
		printf '%s\n' "$log" "not ok $name: $test did not fail with '$message'"
		missed=$((missed + 1))
	fi
}

require_all_caught() {
	((caught + missed)) || die "no mutant is named$wanted"
	echo "$caught caught, $missed missed"
	((missed == 0))
}
