package release

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

func TestRollingUpgrade(t *testing.T) {
	if os.Getenv("ONCELOG_UPGRADE") == "" {
		t.Skip("run `make upgrade`")
	}
	older, newer := must(testrig.Release(release)), must(testrig.Binary())
	c := startRelease(t, 3)
	l := startLoad(t, c)
	restart := func(n *testrig.Node, binary string) {
		l.awaitProgress()
		check(n.Stop())
		l.awaitProgress()
		n.Argv[0] = binary
		check(n.Start())
		awaitSettled(t, c)
	}

	restart(c[0], newer)
	restart(c[1], newer)
	l.awaitProgress()
	expect(t, "the rules in force with one node to go", must(status(t, c[0])).Rules, uint32(shard.Rules1))
	l.checkBackup(c[0])
	restart(c[0], older)
	restart(c[0], newer)
	restart(c[2], newer)
	for _, n := range c {
		eventually(t, func() error {
			if s, err := status(t, n); err != nil || s.Rules != uint32(shard.RulesNewest) {
				return errors.Join(fmt.Errorf("the new rules are not in force: %v", s), err)
			}
			return nil
		})
	}

	check(c[2].Stop())
	before := filesOf(c[2].DataDir())
	c[2].Argv[0] = older
	if err := c[2].Start(); err == nil || !strings.Contains(err.Error(), "run a newer oncelog") {
		t.Fatalf("the release started on an upgraded directory with %v", err)
	}
	expect(t, "the directory that the release refused", filesOf(c[2].DataDir()), before)
	c[2].Argv[0] = newer
	check(c[2].Start())
	awaitSettled(t, c)

	// The release drops new connections as it stops, so only this build is held to serving them all.
	l.run("newcomer", func(n int) error {
		kafka := l.kafka()
		defer kafka.Close()
		return kafka.ProduceSync(l.ctx, l.record("newcomer", n)).FirstErr()
	})
	for _, n := range c {
		restart(n, newer)
	}
	l.finish()
}

func filesOf(dir string) map[string]string {
	files := map[string]string{}
	check(fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			info := must(entry.Info())
			files[path] = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
		}
		return err
	}))
	return files
}

// load is producers that each write the numbers from zero to a topic, and a group that reads one of those.
type load struct {
	t       *testing.T
	ctx     context.Context
	nodes   testrig.Cluster
	remote  *client.Client
	sent    map[string]*atomic.Int64
	stop    atomic.Bool
	failed  atomic.Bool
	running sync.WaitGroup

	mu       sync.Mutex
	consumed map[string]int
}

func startLoad(t *testing.T, c testrig.Cluster) *load {
	l := &load{t: t, ctx: t.Context(), nodes: c, sent: map[string]*atomic.Int64{}, consumed: map[string]int{}}
	l.remote = must(client.Dial(c[0].URL() + "," + c[1].URL() + "," + c[2].URL()))
	t.Cleanup(func() {
		l.running.Wait()
		check(l.remote.Close())
	})
	for _, name := range []string{"idempotent", "transactional", "newcomer"} {
		must(l.remote.CreateTopic(l.ctx, name, oncelog.TopicOptions{Partitions: 3}))
	}
	lasting := func(opts ...kgo.Opt) *kgo.Client {
		kafka := l.kafka(append(opts, kgo.AlwaysRetryEOF())...)
		t.Cleanup(kafka.Close)
		return kafka
	}

	idempotent := lasting()
	l.run("idempotent", func(n int) error { return idempotent.ProduceSync(l.ctx, l.record("idempotent", n)).FirstErr() })

	// Each append repeats the first ID, and one from halfway.
	topic := must(l.remote.CreateTopic(l.ctx, "deduplicating", oncelog.TopicOptions{Partitions: 3, DedupWindow: time.Hour}))
	l.run("deduplicating", func(n int) error {
		var records []oncelog.Record
		for _, i := range []int{n, n / 2, 0} {
			records = append(records, oncelog.Record{ID: fmt.Sprint(i), Value: fmt.Append(nil, i)})
		}
		_, err := topic.Append(l.ctx, records...)
		return err
	})

	// Each number is aborted once, and then committed.
	transactional := lasting(kgo.TransactionalID("upgrade"))
	l.run("transactional", func(n int) (err error) {
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			err = errors.Join(err, transactional.BeginTransaction(),
				transactional.ProduceSync(l.ctx, l.record("transactional", n)).FirstErr(), transactional.EndTransaction(l.ctx, end))
		}
		return err
	})

	member := lasting(kgo.ConsumerGroup("upgrade"), kgo.ConsumeTopics("transactional"), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.AutoCommitInterval(100*time.Millisecond))
	l.running.Go(func() {
		for l.ctx.Err() == nil {
			fetches := member.PollFetches(l.ctx)
			if err := fetches.Err(); err != nil && l.ctx.Err() == nil {
				t.Log("the group's member: ", err)
			}
			fetches.EachRecord(func(r *kgo.Record) {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.consumed[string(r.Value)]++
			})
		}
	})
	return l
}

func (l *load) kafka(opts ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(opts, kgo.SeedBrokers(l.nodes.Addrs()...))...))
}

func (l *load) record(topic string, n int) *kgo.Record {
	return &kgo.Record{Topic: topic, Key: fmt.Append(nil, n), Value: fmt.Append(nil, n)}
}

// run sends numbers until the load stops. No send may fail. A producer that has ended has a negative count.
func (l *load) run(topic string, send func(n int) error) {
	sent := new(atomic.Int64)
	l.sent[topic] = sent
	l.running.Go(func() {
		for ; !l.stop.Load(); time.Sleep(time.Millisecond) {
			if err := send(int(sent.Load())); err != nil {
				l.failed.Store(true)
				l.t.Errorf("%s, number %d: %v", topic, sent.Load(), err)
				return
			}
			sent.Add(1)
		}
		sent.Store(-sent.Load())
	})
}

func (l *load) awaitProgress() {
	for topic, sent := range l.sent {
		goal := sent.Load() + 20
		eventually(l.t, func() error {
			if l.failed.Load() {
				l.t.FailNow()
			} else if sent.Load() < goal {
				return fmt.Errorf("%s is stuck at %d", topic, sent.Load())
			}
			return nil
		})
	}
}

// checkBackup wants a node's backup to have each number once, up to at least the last one acknowledged before it.
func (l *load) checkBackup(n *testrig.Node) {
	acknowledged := map[string]int{}
	for topic, sent := range l.sent {
		acknowledged[topic] = int(sent.Load())
	}
	remote, backup, data := must(client.Dial(n.URL())), filepath.Join(l.t.TempDir(), "backup"), filepath.Join(l.t.TempDir(), "data")
	defer remote.Close()
	check(remote.Backup(l.ctx, backup))
	check(oncelog.Restore(l.ctx, backup, data))
	restored := must(oncelog.Open(data, nil))
	defer restored.Close()
	for topic, least := range acknowledged {
		stored := map[string]int{}
		for _, value := range valuesOf(must(restored.Topic(l.ctx, topic)).Read(l.ctx)) {
			stored[value]++
		}
		// Partitions are cut at different moments, so only the acknowledged numbers must be unbroken.
		for _, number := range numbered("", 0, least) {
			expect(l.t, "copies of number "+number+" in the backup of "+topic, stored[number], 1)
		}
	}
}

// finish wants each topic, and the group, to have each acknowledged number once.
func (l *load) finish() {
	l.awaitProgress()
	l.stop.Store(true)
	for topic, sent := range l.sent {
		eventually(l.t, func() error {
			if sent.Load() >= 0 {
				return fmt.Errorf("%s has not stopped", topic)
			}
			stored := map[string]int{}
			for _, value := range valuesOf(must(l.remote.Topic(l.ctx, topic)).Read(l.ctx)) {
				stored[value]++
			}
			return eachOnce(topic, stored, int(-sent.Load()))
		})
		l.t.Logf("%s: %d numbers, each stored once", topic, -sent.Load())
	}
	eventually(l.t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if n := int(-l.sent["transactional"].Load()); len(l.consumed) < n {
			return fmt.Errorf("the group has read %d of %d numbers", len(l.consumed), n)
		}
		return nil
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := eachOnce("the group", l.consumed, int(-l.sent["transactional"].Load())); err != nil {
		l.t.Fatal(err)
	}
	l.t.Logf("the group: %d numbers, each read once", len(l.consumed))
}

func eachOnce(what string, counts map[string]int, n int) error {
	for _, number := range numbered("", 0, n) {
		if counts[number] != 1 {
			return fmt.Errorf("%s has number %s %d times", what, number, counts[number])
		}
	}
	if len(counts) != n {
		return fmt.Errorf("%s has %d numbers, and %d were sent", what, len(counts), n)
	}
	return nil
}
