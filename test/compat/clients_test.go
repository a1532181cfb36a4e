package compat

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/test/compat/driver"
)

// A client is a Kafka client library and what it can do.
type client struct {
	name    string
	command func(*testing.T, driver.Job) (argv, env []string)
	codecs  []string

	murmur2     bool // It routes keys as Java does, by default.
	groupOnly   bool // It cannot read assigned partitions.
	noIDs       bool // It cannot set a header on each record.
	showsMarker bool // It hands transaction markers to the application.
}

var allCodecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

var clients = []client{
	{name: "franz-go", command: goDriver, codecs: allCodecs, murmur2: true},
	{name: "sarama", command: goDriver, codecs: allCodecs},
	{name: "kafka-go", command: goDriver, codecs: allCodecs, showsMarker: true},
	{name: "kcat", command: kcatDriver, codecs: allCodecs, noIDs: true},
	{name: "confluent-kafka", command: pythonDriver, codecs: allCodecs},
	{name: "kafka-python", command: pythonDriver, codecs: allCodecs, murmur2: true},
	{name: "aiokafka", command: pythonDriver, codecs: allCodecs, murmur2: true},
	{name: "kafkajs", command: nodeDriver, codecs: allCodecs[:2], murmur2: true, groupOnly: true},
	{name: "java", command: javaDriver, codecs: allCodecs, murmur2: true},
}

func clientNamed(name string) client {
	return clients[slices.IndexFunc(clients, func(c client) bool { return c.name == name })]
}

// eachClient runs a case for every client, in parallel.
func (b *broker) eachClient(test func(b *broker, c client)) {
	for _, c := range clients {
		b.t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			test(b.in(t), c)
		})
	}
}

func toJSON(t *testing.T, v any) string {
	text, err := json.Marshal(v)
	must(t, err)
	return string(text)
}

func goDriver(t *testing.T, job driver.Job) (argv, env []string) {
	self, err := os.Executable()
	must(t, err)
	return []string{self, toJSON(t, job)}, []string{driverEnv + "=1"}
}

func pythonDriver(t *testing.T, job driver.Job) (argv, env []string) {
	script := "python/drive_" + strings.ReplaceAll(job.Client, "-", "_") + ".py"
	return []string{filepath.Join(installDir(t, "python"), "bin", "python"), "-B", script, toJSON(t, job)}, nil
}

func nodeDriver(t *testing.T, job driver.Job) (argv, env []string) {
	return []string{"node", "node/drive_kafkajs.js", toJSON(t, job)},
		[]string{"NODE_PATH=" + filepath.Join(installDir(t, "node"), "node_modules")}
}

func javaDriver(t *testing.T, job driver.Job) (argv, env []string) {
	return javaCommand(t, "Driver", toJSON(t, job)), nil
}

// kcatDriver needs no program of ours: kcat's flags give the same protocol.
func kcatDriver(t *testing.T, job driver.Job) (argv, env []string) {
	argv = []string{kcat(t), "-q", "-b", strings.Join(job.Brokers, ","), "-X", "client.id=" + job.Client}
	consumer := []string{"-u", "-X", "check.crcs=true", "-f", `%p\t%o\t%T\t%k\t%h\t%s\n`}
	switch job.Op {
	case driver.Produce:
		if job.Murmur2 {
			argv = append(argv, "-X", "partitioner=murmur2_random")
		}
		return append(argv, "-P", "-t", job.Topic, "-K", `\t`, "-z", job.Codec, "-X", "enable.idempotence=true"), nil
	case driver.Read:
		return slices.Concat(argv, consumer, []string{"-C", "-t", job.Topic, "-o", "beginning"}), nil
	}
	return slices.Concat(argv, consumer, []string{
		"-X", fmt.Sprint("session.timeout.ms=", driver.SessionTimeout.Milliseconds()),
		"-X", fmt.Sprint("heartbeat.interval.ms=", driver.Heartbeat.Milliseconds()),
		"-X", "auto.offset.reset=" + job.Reset, "-G", job.Group, job.Topic,
	}), nil
}

// kcat returns the program's name, once it is installed.
func kcat(t *testing.T) string {
	_, err := installed()
	must(t, err)
	return "kcat"
}

// start runs a job with a client.
func (b *broker) start(c client, job driver.Job) *process {
	b.t.Helper()
	job.Client, job.Codec, job.Reset = c.name, cmp.Or(job.Codec, "none"), cmp.Or(job.Reset, "earliest")
	if job.Brokers == nil {
		job.Brokers = b.nodes.Addrs()
	}
	argv, env := c.command(b.t, job)
	return startProcess(b.t, c.name+" "+job.Op, argv, env...)
}

// produce sends events with a client, and returns the client's verdict.
func (b *broker) produce(c client, job driver.Job, events []event) error {
	b.t.Helper()
	job.Op = driver.Produce
	p := b.start(c, job)
	p.send(events)
	return p.finish()
}

// send gives events to a producer.
func (p *process) send(events []event) {
	var lines strings.Builder
	for _, e := range events {
		lines.WriteString(e.key + "\t" + e.value)
		if e.id != "" {
			lines.WriteString("\t" + e.id)
		}
		lines.WriteByte('\n')
	}
	_, _ = io.WriteString(p.stdin, lines.String()) // If the producer has failed, finish says why.
}

// command has a transactional producer flush, commit or abort.
func (p *process) command(name string) {
	p.t.Helper()
	answers := len(p.output())
	_, _ = io.WriteString(p.stdin, name+"\n") // If the producer has failed, awaitLines says why.
	p.awaitLines(answers + 1)
}

// read starts a client on all of a topic, by assignment if it can.
func (b *broker) read(c client, topic string) *process {
	if c.groupOnly {
		return b.join(c, topic, b.name())
	}
	return b.start(c, driver.Job{Op: driver.Read, Topic: topic, Partitions: len(b.ends(topic))})
}

func (b *broker) join(c client, topic, group string) *process {
	return b.start(c, driver.Job{Op: driver.Join, Topic: topic, Group: group})
}

// readAll reads with a client until it has n records.
func (b *broker) readAll(c client, topic string, n int) []record {
	b.t.Helper()
	p := b.read(c, topic)
	p.awaitLines(n)
	p.kill()
	return p.records()
}
