package compat

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/settings"
)

func TestTheManualListsEachDefaultThatDiffersFromKafkas(t *testing.T) {
	t.Parallel()
	p := startProcess(t, "Defaults", javaCommand(t, "Defaults"))
	must(t, p.finish())
	kafka := map[string]string{}
	for _, line := range p.output() {
		name, value, _ := strings.Cut(line, "=")
		kafka[name] = value
	}
	var differ []string
	for kind, infos := range map[string][]settings.Info{"topic": settings.TopicInfos(), "group": settings.GroupInfos(), "node": settings.BrokerInfos()} {
		for _, s := range infos {
			if theirs, ok := kafka[kind+" "+s.Name]; ok && !s.NoEffect && theirs != s.Default {
				differ = append(differ, s.Name)
			}
		}
	}

	page, err := os.ReadFile("../../docs/settings.md")
	must(t, err)
	_, section, _ := strings.Cut(string(page), "## Defaults that differ from Kafka's\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var listed []string
	for line := range strings.Lines(section) {
		var name string
		if _, err := fmt.Sscanf(line, "| %q", &name); err == nil {
			listed = append(listed, name)
		}
	}
	slices.Sort(differ)
	if slices.Sort(listed); len(differ) == 0 || !slices.Equal(listed, differ) {
		t.Errorf("these differ:\n%v\nand docs/settings.md lists:\n%v", differ, listed)
	}
}
