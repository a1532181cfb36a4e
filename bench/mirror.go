package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

const (
	mirrorPartitions = 6
	mirrorBytes      = 2 << 30
)

// A mirrorSource is a Kafka with one full topic, which both sides of the row copy.
type mirrorSource struct {
	addr, topic string
	records     int64
}

func mirrorRows() []Row {
	var source *mirrorSource
	// The side's own peer is where the copy goes.
	side := func(name string, peer *Peer, start func(*Trial, *mirrorSource) error) Side {
		return Side{Name: name, Peer: peer, Run: func(t *Trial) (err error) {
			if source == nil {
				if source, err = once(t, func() (*mirrorSource, error) { return fillSource(t) }); err != nil {
					return err
				}
			}
			return timeCopy(t, source, start)
		}}
	}
	return []Row{{
		Name: "mirror", Work: "copying 2 GB of 1 KiB records from Kafka, against MirrorMaker 2 writing to a second Kafka", Order: 650,
		Sides:   []Side{side("oncelog", oncelogPeer(1), startMirror), side("mirrormaker", kafkaPeer(1), startMirrorMaker)},
		Targets: []Target{atLeast(Rate, 2, "mirrormaker"), atMost(Memory, 200, "")}, Cold: true,
	}}
}

func fillSource(t *Trial) (*mirrorSource, error) {
	dir, err := t.TempDir()
	if err != nil {
		return nil, err
	}
	servers, err := kafkaSide.Peer.New(dir)
	if err == nil {
		err = servers.Start()
	}
	if err != nil {
		return nil, err
	}
	t.Cleanup(servers.Remove)
	on := &Trial{Ctx: t.Ctx, Servers: servers, sideState: t.sideState}
	source := &mirrorSource{addr: servers[0].Addr}
	if source.topic, err = on.Topic(mirrorPartitions); err != nil {
		return nil, err
	}
	t.Cleanup(func() error { return on.cleanups.run() })
	// Batches of 16 KiB, as Java's producer sends them.
	l := load{partitions: mirrorPartitions, perRequest: 1, connections: mirrorPartitions, inFlight: 5, records: 15, valueBytes: 1024}
	source.records, err = l.fill(on, source.topic, mirrorBytes)
	return source, err
}

// timeCopy counts from the first record that arrives, which leaves out the start of MirrorMaker's JVM.
func timeCopy(t *Trial, source *mirrorSource, start func(*Trial, *mirrorSource) error) error {
	cl, err := t.Client()
	if err != nil {
		return err
	}
	t.Cleanup(func() error { return t.deleteTopic(cl, source.topic) })
	if err := start(t, source); err != nil {
		return err
	}
	var first int64
	await := func(records int64) error {
		return t.Retry(func() (err error) {
			time.Sleep(20 * time.Millisecond)
			if first, err = t.endOffsets(cl, source.topic, mirrorPartitions); err == nil && first < records {
				err = fmt.Errorf("%d of %d records have arrived", first, records)
			}
			return err
		})
	}
	if err := await(1); err != nil {
		return err
	}
	left := source.records - first
	err = t.measureNow(func(time.Time) (int64, error) { return left, await(source.records) })
	if err != nil {
		return err
	}
	return t.ExpectStored(source.topic, mirrorPartitions, source.records)
}

func startMirror(t *Trial, source *mirrorSource) error {
	node, name := t.Servers[0], uniqueName()
	mirror := func(args ...string) error {
		cmd := testrig.Command(append([]string{node.Argv[0], "mirror", "--server", node.URL()}, args...)...)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("oncelog mirror %s: %w\n%s", args[0], err, out)
		}
		return nil
	}
	t.Cleanup(func() error { return mirror("delete", name) })
	return mirror("create", name, "--from", source.addr, "--topics", source.topic)
}

// startMirrorMaker gives MirrorMaker a task for each partition, and leaves the rest as it comes.
func startMirrorMaker(t *Trial, source *mirrorSource) error {
	script, err := testrig.KafkaScript()
	if err != nil {
		return err
	}
	list := exec.Command(script, "classpath")
	list.Env = append(os.Environ(), "KAFKA_POM="+filepath.Join(filepath.Dir(script), "connect.xml"))
	classpath, err := list.Output()
	if err != nil {
		return fmt.Errorf("fetch Kafka Connect: %w", err)
	}
	dir, err := t.TempDir()
	if err != nil {
		return err
	}
	from, properties := uniqueName(), filepath.Join(dir, "mirror.properties") // A new name starts from the beginning.
	lines := []string{
		"clusters=" + from + ",to", from + ".bootstrap.servers=" + source.addr, "to.bootstrap.servers=" + t.Servers[0].Addr,
		from + "->to.enabled=true", "topics=" + source.topic, fmt.Sprint("tasks.max=", mirrorPartitions), "plugin.discovery=service_load",
		"replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy", "replication.factor=1",
	}
	for _, topic := range []string{"checkpoints.topic", "heartbeats.topic", "offset-syncs.topic", "config.storage", "offset.storage", "status.storage"} {
		lines = append(lines, topic+".replication.factor=1")
	}
	if err := os.WriteFile(properties, []byte(strings.Join(lines, "\n")), 0o644); err != nil {
		return err
	}
	maker := &testrig.Node{Dir: dir, Argv: []string{
		filepath.Join(testrig.NewestJDK(), "bin", "java"), "-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-Dlog4j2.level=WARN",
		"-cp", strings.TrimSpace(string(classpath)), "org.apache.kafka.connect.mirror.MirrorMaker", properties,
	}}
	t.Cleanup(func() error { maker.Kill(); return nil })
	return maker.Launch()
}
