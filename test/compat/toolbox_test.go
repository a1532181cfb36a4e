package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var toolClasses = map[string]string{
	"acls": "AclCommand", "broker-api-versions": "BrokerApiVersionsCommand", "cluster": "ClusterTool", "configs": "ConfigCommand",
	"console-consumer": "consumer.ConsoleConsumer", "console-producer": "ConsoleProducer",
	"consumer-groups": "consumer.group.ConsumerGroupCommand", "delete-records": "DeleteRecordsCommand",
	"dump-log": "DumpLogSegments", "get-offsets": "GetOffsetShell", "leader-election": "LeaderElectionCommand",
	"features": "FeatureCommand", "metadata-quorum": "MetadataQuorumCommand",
	"groups": "GroupsCommand", "log-dirs": "LogDirsCommand", "reassign-partitions": "reassign.ReassignPartitionsCommand",
	"console-share-consumer": "consumer.ConsoleShareConsumer", "share-groups": "consumer.group.ShareGroupCommand",
	"topics": "TopicCommand", "transactions": "TransactionsCommand",
}

// A toolbox runs Kafka's command-line tools against a broker, in one JVM.
type toolbox struct {
	*broker
	jvm *process
}

func (b *broker) toolbox() toolbox {
	return toolbox{b, startProcess(b.t, "tools", javaCommand(b.t, "Tools"))}
}

// run runs a subtest. They go one after another, since they share the JVM.
func (k toolbox) run(name string, test func(k toolbox)) {
	k.t.Run(name, func(t *testing.T) {
		defer func(owner *testing.T) { k.jvm.t = owner }(k.jvm.t)
		k.jvm.t = t
		test(toolbox{k.in(t), k.jvm})
	})
}

// A toolResult is how a tool ended.
type toolResult struct {
	t              *testing.T
	command        string
	Status         int
	Stdout, Stderr string
}

// tool runs kafka-NAME. Arguments are split at spaces, except inside a quoted value.
func (k toolbox) tool(name, format string, args ...any) toolResult {
	k.t.Helper()
	return k.toolWithInput("", name, format, args...)
}

var toolArgument = regexp.MustCompile(`'[^']*'|\S+`)

func (k toolbox) toolWithInput(stdin, name, format string, args ...any) toolResult {
	k.t.Helper()
	line := fmt.Sprintf(format, args...)
	if name != "dump-log" && name != "cluster" {
		line = "--bootstrap-server " + k.bootstrap() + " " + line
	}
	argv := toolArgument.FindAllString(line, -1)
	for i, arg := range argv {
		argv[i] = strings.Trim(arg, "'")
	}
	answers := len(k.jvm.output())
	_, err := fmt.Fprintln(k.jvm.stdin, toJSON(k.t, map[string]any{
		"mainClass": "org.apache.kafka.tools." + toolClasses[name], "args": argv, "stdin": stdin,
	}))
	must(k.t, err)
	k.jvm.awaitLines(answers + 1)
	result := toolResult{t: k.t, command: "kafka-" + name + " " + line}
	must(k.t, json.Unmarshal([]byte(k.jvm.output()[answers]), &result))
	return result
}

// lacks returns an error unless the tool succeeded and printed a match of each
// pattern. A space in a pattern stands for any run of white space.
func (r toolResult) lacks(patterns ...string) error {
	if r.Status != 0 || strings.Contains(r.Stderr, "Exception") {
		return fmt.Errorf("%s: status %d\n%s%s", r.command, r.Status, r.Stdout, r.Stderr)
	}
	for _, p := range patterns {
		if !regexp.MustCompile("(?m)" + strings.ReplaceAll(p, " ", `\s+`)).MatchString(r.Stdout) {
			return fmt.Errorf("%s printed nothing like %q:\n%s%s", r.command, p, r.Stdout, r.Stderr)
		}
	}
	return nil
}

func (r toolResult) prints(patterns ...string) toolResult {
	r.t.Helper()
	must(r.t, r.lacks(patterns...))
	return r
}

func (r toolResult) omits(text string) {
	r.t.Helper()
	if strings.Contains(r.prints().Stdout+r.Stderr, text) {
		r.t.Fatalf("%s printed %q:\n%s%s", r.command, text, r.Stdout, r.Stderr)
	}
}

// complains expects the tool to report a problem, by whichever stream.
func (r toolResult) complains(text string) {
	r.t.Helper()
	if !strings.Contains(r.Stdout+r.Stderr, text) {
		r.t.Fatalf("%s did not say %q:\n%s%s", r.command, text, r.Stdout, r.Stderr)
	}
}

// file writes an input file for a tool.
func (k toolbox) file(format string, args ...any) string {
	path := filepath.Join(k.t.TempDir(), "input.json")
	must(k.t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o644))
	return path
}
