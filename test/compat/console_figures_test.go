package compat

import (
	"fmt"
	"strings"
	"testing"
)

func TestConsoleGivesDurationsExactlyAndSortsByValue(t *testing.T) {
	consoleTest(t)
	server := private(t, "oncelog")
	for name, window := range map[string]string{"a": "60h", "b": "90s", "c": "30d", "d": "36h", "e": "90m"} {
		server.cli(nil, "ids", "create", name, "--window", window)
	}
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("ids")
	const windows = `td[data-title="Remembers for"]`
	b.lists(windows, "60 h", "1 min 30 s", "30 days", "36 h", "1 h 30 min")
	b.press("Sort by Remembers for")
	b.lists(windows, "30 days", "60 h", "36 h", "1 h 30 min", "1 min 30 s")
	b.press("Sort by Remembers for")
	server.cli(nil, "ids", "create", "f", "--window", "2h")
	b.lists(windows, "1 min 30 s", "1 h 30 min", "2 h", "36 h", "60 h", "30 days")
	b.inspect("sorted")
	b.press("Sort by Set")
	b.lists(`td[data-title="Set"]`, "a", "b", "c", "d", "e", "f")
	b.visit("topics/" + server.topic(1, "dedup.window.ms=216000000") + "/settings")
	b.sees("21600000060 h")
}

func TestConsoleSaysWhenCompactionTakesEffect(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	topic := server.topic(1, "segment.ms=3600000")
	server.fillPartitions(topic, 1, 3)
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("topics/" + topic + "/settings")
	b.press("Change cleanup.policy")
	const when = "until that is sealed, at 1.0 GiB or by a write after 1 h, and waits until 50% of the sealed data is new"
	b.sees(when)
	b.lacks("at once")
	b.fill("Value", "compact\r")
	b.sees("only each key's last value stays", when)
	b.inspect("compaction")
	b.press("Change and delete")
	b.sees("2 settings made on this topic", when)
	server.cli(nil, "topic", "alter", topic, "--set", "max.compaction.lag.ms=2h", "--yes")
	b.sees("Its deadline is 2 h after")
}

func TestConsoleTotalsALookupAndShowsSpaces(t *testing.T) {
	consoleTest(t)
	server := shared(t)
	set, ids := server.name(), make([]string, 2000)
	for i := range ids {
		ids[i] = fmt.Sprint("id", i)
	}
	server.cli(nil, "ids", "create", set, "--window", "1d")
	server.cli(nil, append([]string{"ids", "commit", set, "--owner", "test"}, ids[800:]...)...)
	ids[1500] += " "
	b := openBrowser(t, server.nodes[0].URL())
	b.visit("ids/" + set)
	b.focus("IDs")
	evaluate[bool](b, `(text) => !!(document.activeElement.value = text)`, strings.Join(ids, "\n"))
	b.press("Look up")
	b.sees("2,000 IDs", "801 open", "1,199 committed", "id1500␣ open", "Without the space it is committed", "500 of 2,000 are shown")
	b.inspect("lookup")
	b.press("Show more")
	b.press("Show more")
	b.sees("id1999 committed")
}
