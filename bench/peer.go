package main

import "github.com/oncelog/oncelog/internal/testkit/testrig"

// A Peer is a set of servers. It starts before the first row that names it and
// stops after the last, so a row that needs servers to itself makes a new Peer.
type Peer struct {
	// New describes the servers, with their files under dir. The harness starts them.
	New     func(dir string) (testrig.Cluster, error)
	JVM     bool  // It needs the long warm-up.
	Release *Peer // The same servers as the last release runs them, if they are oncelog's.
}

const releaseCommit = "87b177b"

// The sides that most rows share. oncelog always syncs before it acknowledges.
var (
	oncelogSide = Side{Name: "oncelog", Peer: oncelogPeer(1)}
	releaseSide = Side{Name: "release", Peer: oncelogSide.Peer.Release}
	kafkaSide   = Side{Name: "kafka", Peer: kafkaPeer(1)}

	// kafkaFlushSide is the same JVM, on topics that sync each write.
	kafkaFlushSide = Side{Name: "kafka-flush", Peer: kafkaSide.Peer, Topics: []string{"flush.messages=1"}}
)

func oncelogPeer(nodes int, settings ...string) *Peer {
	return &Peer{
		New: func(dir string) (testrig.Cluster, error) {
			return testrig.Oncelog(testrig.Options{Dir: dir, Nodes: nodes, Settings: settings})
		},
		Release: &Peer{New: func(dir string) (testrig.Cluster, error) {
			binary, err := testrig.Release(releaseCommit)
			if err != nil {
				return nil, err
			}
			return testrig.Oncelog(testrig.Options{Dir: dir, Nodes: nodes, Settings: settings, Binary: binary})
		}},
	}
}

func kafkaPeer(nodes int, settings ...string) *Peer {
	settings = append([]string{
		// The default costs a transactional producer most of its rate.
		"add.partitions.to.txn.retry.backoff.ms=1",
		// Deleted topics go at once, not during a later run.
		"log.segment.delete.delay.ms=10", "log.initial.task.delay.ms=0",
	}, settings...)
	return &Peer{JVM: true, New: func(dir string) (testrig.Cluster, error) {
		env := []string{"JAVA_HOME=" + testrig.NewestJDK()}
		return testrig.Kafka(testrig.Options{Dir: dir, Nodes: nodes, Settings: settings, Env: env})
	}}
}
