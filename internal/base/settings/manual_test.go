package settings

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/settings.md")

// The manual's tables are made from the definitions, from their first heading on.
func TestManualListsEverySetting(t *testing.T) {
	const path, firstHeading = "../../../docs/settings.md", "## Topic settings\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(string(page), firstHeading)
	var topics, groups, nodes, inert strings.Builder
	for _, s := range TopicInfos() {
		if s.NoEffect {
			fmt.Fprintf(&inert, "| `%s` | topic | %s |\n", s.Name, s.Doc)
		} else {
			fmt.Fprintf(&topics, "| `%s` | %s | %s | %s |\n", s.Name, code(s.Default), s.Doc, code(s.BrokerName))
		}
	}
	for _, s := range GroupInfos() {
		if s.NoEffect {
			fmt.Fprintf(&inert, "| `%s` | group | %s |\n", s.Name, s.Doc)
		} else {
			fmt.Fprintf(&groups, "| `%s` | %s | %s | %s |\n", s.Name, code(s.Default), s.Doc, code(s.BrokerName))
		}
	}
	for _, s := range BrokerInfos() {
		if s.NoEffect {
			fmt.Fprintf(&inert, "| `%s` | node | %s |\n", s.Name, s.Doc)
		} else {
			fmt.Fprintf(&nodes, "| `%s` | %s | %s |\n", s.Name, code(s.Default), s.Doc)
		}
	}
	want := intro + firstHeading +
		"\n| Name | Default | Meaning | Kafka's broker setting |\n|---|---|---|---|\n" + topics.String() +
		"\n## Group settings\n\nSet these with `kafka-configs --entity-type groups`, or for a queue with `oncelog queue alter`. " +
		"A queue that no Kafka client made has three other defaults: `earliest`, `read_committed` and a backoff of 1000.\n" +
		"\n| Name | Default | Meaning | The node setting that gives the default |\n|---|---|---|---|\n" + groups.String() +
		"\n## Node settings\n\n| Name | Default | Meaning |\n|---|---|---|\n" + nodes.String() +
		"\n## Accepted, with no effect\n\n| Name | Of | Why |\n|---|---|---|\n" + inert.String()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Fatal("docs/settings.md is out of date; run: go test ./internal/base/settings -update")
	}
}

func code(text string) string {
	switch text {
	case "":
		return ""
	case longMaxStr:
		return "no limit"
	}
	return "`" + text + "`"
}
