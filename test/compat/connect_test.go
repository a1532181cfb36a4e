package compat

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// connectOnly skips a test unless COMPAT_CONNECT is set.
func connectOnly(t *testing.T) {
	if os.Getenv("COMPAT_CONNECT") == "" {
		t.Skip("run by make compat-connect")
	}
}

// startConnect runs one of Connect's main classes with a file of properties.
func startConnect(t *testing.T, class, properties string) *process {
	t.Helper()
	script, err := testrig.KafkaScript()
	must(t, err)
	classpath := run(t, nil, "env", "KAFKA_POM="+filepath.Join(filepath.Dir(script), "connect.xml"), script, "classpath")
	path := filepath.Join(t.TempDir(), "connect.properties")
	must(t, os.WriteFile(path, []byte(properties), 0o644))
	return startProcess(t, class, javaCommandOn(classpath, "org.apache.kafka.connect."+class, path))
}

// A connectWorker is one process of a distributed Connect cluster.
type connectWorker struct {
	*process
	addr string
}

func (b *broker) connectWorker(group string) connectWorker {
	port, err := testrig.ReservePorts()
	must(b.t, err)
	addr := testrig.Loopback(port)
	return connectWorker{addr: addr, process: startConnect(b.t, "cli.ConnectDistributed", fmt.Sprintf(`
bootstrap.servers=%s
listeners=http://%s
group.id=%[3]s
exactly.once.source.support=enabled
config.storage.topic=%[3]s-configs
offset.storage.topic=%[3]s-offsets
status.storage.topic=%[3]s-status
config.storage.replication.factor=-1
offset.storage.replication.factor=-1
status.storage.replication.factor=-1
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
plugin.discovery=service_load
scheduled.rebalance.max.delay.ms=0
`, b.bootstrap(), addr, group))}
}

// call repeats a request of the REST API until it succeeds with each of want in its answer, and returns that.
func (w connectWorker) call(method, path, body string, want ...string) (answer string) {
	w.t.Helper()
	w.await(func() error {
		req, err := http.NewRequestWithContext(w.t.Context(), method, "http://"+w.addr+path, strings.NewReader(body))
		must(w.t, err)
		req.Header.Set("Content-Type", "application/json")
		resp, err := (&http.Client{Timeout: patience}).Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		answer = string(text)
		lacks := slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(answer, part) })
		return errors.Join(err, need(resp.StatusCode < 300 && !lacks, "%s %s gave %s %s, want %q", method, path, resp.Status, answer, want))
	})
	return answer
}

// A file's lines are stored once each, while the worker that reads it is killed and then the server is.
func TestConnectExactlyOnceSource(t *testing.T) {
	connectOnly(t)
	b := private(t, brokerKinds[0])
	topic, group := b.topic(1), b.name()
	workers := []connectWorker{b.connectWorker(group), b.connectWorker(group)}
	source, err := os.Create(filepath.Join(t.TempDir(), "lines"))
	must(t, err)
	defer source.Close()

	var want []event
	// grow adds lines to the file, and returns once the connector has begun to write them.
	grow := func(w connectWorker) {
		before := b.ends(topic)[0]
		var lines strings.Builder
		for range 20_000 {
			want = append(want, event{value: fmt.Sprint("line ", len(want))})
			fmt.Fprintln(&lines, want[len(want)-1].value)
		}
		_, err := source.WriteString(lines.String())
		must(t, err)
		w.await(func() error { return need(b.ends(topic)[0] > before+1, "the connector has written nothing more") })
	}
	awaitAll := func(w connectWorker) {
		w.await(func() error {
			got := len(b.scan(topic))
			return need(got >= len(want), "%d of %d lines are committed", got, len(want))
		})
		expectOnce(t, fromFranz(b.scan(topic)), want)
	}

	for _, w := range workers {
		w.call("GET", "/health", "")
	}
	workers[0].call("PUT", "/connectors/lines/config", toJSON(t, map[string]string{
		"connector.class": "org.apache.kafka.connect.file.FileStreamSourceConnector", "file": source.Name(), "topic": topic,
		"exactly.once.support": "required", "batch.size": "50",
	}))
	grow(workers[0])
	awaitAll(workers[0])
	if status := workers[0].call("GET", "/connectors/lines/tasks/0/status", "", "RUNNING"); strings.Contains(status, workers[0].addr) {
		slices.Reverse(workers)
	}
	survivor, reading := workers[0], workers[1]

	grow(reading)
	reading.kill()
	survivor.call("GET", "/connectors/lines/tasks/0/status", "", "RUNNING", survivor.addr)
	awaitAll(survivor)

	grow(survivor)
	b.crash()
	awaitAll(survivor)

	size, err := source.Seek(0, io.SeekCurrent)
	must(t, err)
	survivor.call("GET", "/connectors/lines/offsets", "", fmt.Sprintf(`"position":%d}`, size))
}

// MirrorMaker copies records, settings and a group's position from Apache Kafka, and to it.
func TestMirrorMaker(t *testing.T) {
	connectOnly(t)
	ours, kafka := private(t, brokerKinds[0]), private(t, "kafka")
	type flow struct {
		from, to             *broker
		topic, mirror, group string
	}
	events := makeEvents("mirrored", 1000)
	var flows []flow
	for alias, f := range map[string]flow{"kafka": {from: kafka, to: ours}, "ours": {from: ours, to: kafka}} {
		f.topic, f.group = f.from.topic(3, "max.message.bytes=104857600", "segment.ms=3600000"), f.from.name()
		f.mirror = alias + "." + f.topic
		f.from.write(f.topic, events)
		flows = append(flows, f)
	}
	mirror := startConnect(t, "mirror.MirrorMaker", fmt.Sprintf(`
clusters=kafka,ours
kafka.bootstrap.servers=%s
ours.bootstrap.servers=%s
kafka->ours.enabled=true
ours->kafka.enabled=true
topics=TestMirrorMaker.*
sync.topic.configs.interval.seconds=1
sync.group.offsets.enabled=true
sync.group.offsets.interval.seconds=1
emit.checkpoints.interval.seconds=1
refresh.groups.interval.seconds=1
offset.lag.max=0
replication.factor=-1
checkpoints.topic.replication.factor=-1
heartbeats.topic.replication.factor=-1
offset-syncs.topic.replication.factor=-1
config.storage.replication.factor=-1
offset.storage.replication.factor=-1
status.storage.replication.factor=-1
offset.storage.partitions=1
status.storage.partitions=1
plugin.discovery=service_load
`, kafka.bootstrap(), ours.bootstrap()))

	awaitSettings := func(f flow, want map[string]string) {
		mirror.await(func() error {
			described, err := f.to.admin.DescribeTopicConfigs(f.to.ctx(), f.mirror)
			if err != nil {
				return err
			}
			got := map[string]string{}
			for _, c := range described[0].Configs {
				if _, ok := want[c.Key]; ok {
					got[c.Key] = c.MaybeValue()
				}
			}
			return need(fmt.Sprint(got) == fmt.Sprint(want), "%s has %v, want %v (%v)", f.mirror, got, want, described[0].Err)
		})
	}
	for _, f := range flows {
		awaitSettings(f, map[string]string{"max.message.bytes": "104857600", "segment.ms": "3600000"})
		mirror.await(func() error {
			return need(slices.Equal(f.to.ends(f.mirror), f.from.ends(f.topic)), "%s is behind", f.mirror)
		})
		expectOnce(t, fromFranz(f.to.scan(f.mirror)), events)

		altered, err := f.from.admin.AlterTopicConfigs(f.from.ctx(), []kadm.AlterConfig{
			{Name: "retention.ms", Value: new("86400000")}, {Name: "segment.ms", Op: kadm.DeleteConfig},
		}, f.topic)
		must(t, err)
		must(t, altered[0].Err)
		var positions kadm.Offsets
		positions.AddOffset(f.topic, 0, f.from.ends(f.topic)[0], -1)
		eventually(t, func() error { return f.from.admin.CommitAllOffsets(f.from.ctx(), f.group, positions) })
	}
	for _, f := range flows {
		awaitSettings(f, map[string]string{"max.message.bytes": "104857600", "retention.ms": "86400000", "segment.ms": "604800000"})
		mirror.await(func() error {
			positions, err := f.to.admin.FetchOffsets(f.to.ctx(), f.group)
			got, _ := positions.Lookup(f.mirror, 0)
			want := f.to.ends(f.mirror)[0]
			return errors.Join(err, need(got.At == want, "the group is at %d in %s, want %d", got.At, f.mirror, want))
		})
	}
}
