package powercut

import (
	"bytes"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/broker"
)

// logModel is what a node should hold.
type logModel struct {
	clusterID string
	logs      map[string]logState // one partition for each topic
	// erased are the beginnings of values that no file may hold: those of topics that were
	// deleted before the journal was scrubbed. deleted ones still wait for that.
	erased, deleted []string
}

type logState struct {
	prefix string   // of each value, and of no other topic's, even with the same name
	values []string // by offset, trimmed ones included
	start  int
	dedups bool
}

func (m logModel) clone() logModel {
	m.logs = maps.Clone(m.logs)
	return m
}

// appended adds values without changing any earlier clone.
func (m logModel) appended(topic string, values ...string) {
	log := m.logs[topic]
	log.values = slices.Concat(log.values, values)
	m.logs[topic] = log
}

func (m logModel) names() []string { return slices.Sorted(maps.Keys(m.logs)) }

func (m logModel) String() string {
	var s strings.Builder
	for _, name := range m.names() {
		log := m.logs[name]
		fmt.Fprintf(&s, "%s [%d,%d)", name, log.start, len(log.values))
		for offset := log.start; offset < len(log.values); offset++ {
			fmt.Fprintf(&s, " %d:%s", offset, label(log.values[offset]))
		}
		s.WriteString("\n")
	}
	return s.String()
}

// label shortens a value's padding to its length.
func label(value string) string {
	return fmt.Sprintf("%s+%d", strings.TrimRight(value, "."), len(value))
}

// String shows what the node holds, as logModel's does.
func (n *node) String() string {
	var s strings.Builder
	for _, topic := range must(n.Topics(ctx)) {
		records, ends := n.read(broker.PartitionsOf(topic)[0])
		fmt.Fprintf(&s, "%s [%d,%d)", topic.Name, ends.Start, ends.High)
		for _, r := range records {
			fmt.Fprintf(&s, " %d:%s", r.Offset, label(string(r.Value)))
		}
		s.WriteString("\n")
	}
	return s.String()
}

// match returns the newest of the models that the node agrees with.
func (n *node) match(models []logModel) logModel {
	got := n.String()
	for _, m := range slices.Backward(models) {
		if m.String() == got {
			return m
		}
	}
	failf("the node holds\n%s\nbut what was acknowledged is\n%s", got, models[0])
	panic("unreachable")
}

// checkFiles looks for what the model says has left the disk.
func (n *node) checkFiles(m logModel, erased []string) {
	check(vfs.Walk(n.fs, dataDir, func(path string, _ int64) error {
		if dir := filepath.Dir(path); filepath.Base(filepath.Dir(dir)) == "topics" {
			if _, ok := m.logs[strings.TrimSuffix(filepath.Base(dir), "-0")]; !ok {
				failf("%s outlived its topic", path)
			}
		}
		data, _ := vfs.ReadFile(n.fs, path) // It may have gone meanwhile.
		for _, prefix := range erased {
			if bytes.Contains(data, []byte(prefix)) {
				failf("%s still holds values of %s", path, prefix)
			}
		}
		return nil
	}))
}
