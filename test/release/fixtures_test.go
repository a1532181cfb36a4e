package release

import (
	"archive/zip"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/backend/embedded"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/repair/verify"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

func TestWhatAReleaseWroteOpensWhole(t *testing.T) {
	archives := must(filepath.Glob("testdata/*.zip"))
	if len(archives) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, archive := range archives {
		for _, kind := range []string{"single", "cluster"} {
			for _, how := range []string{"killed", "stopped", "backup"} {
				t.Run(filepath.Base(archive)+"/"+kind+"/"+how, func(t *testing.T) {
					t.Parallel()
					checkFixture(t, archive, kind, how)
				})
			}
		}
	}
}

// unpack returns a directory that holds a backup, or a data directory for each node.
func unpack(t *testing.T, archive, kind, how string) (dir string, f *facts) {
	files := must(zip.OpenReader(archive))
	defer files.Close()
	dir = t.TempDir()
	check(os.CopyFS(dir, must(fs.Sub(files, kind+"/"+how))))
	check(json.Unmarshal(must(fs.ReadFile(files, kind+"/facts.json")), &f))
	return dir, f
}

func checkFixture(t *testing.T, archive, kind, how string) {
	dir, f := unpack(t, archive, kind, how)
	if how == "backup" {
		checkFiles(t, dir)
		from := dir
		dir, f.Peers = t.TempDir(), nil
		check(oncelog.Restore(t.Context(), from, filepath.Join(dir, "1")))
	}
	for _, data := range must(os.ReadDir(dir)) {
		checkFiles(t, filepath.Join(dir, data.Name()))
	}
	s := newSite(t, f.Written.Add(time.Second), f.Peers)
	nodes := s.openAll(dir)
	for _, era := range eras {
		r := newReader(t, nodes[0], f, era)
		r.restored = how == "backup"
		r.checkAll()
		r.kafka.Close()
	}

	for _, n := range nodes {
		n.stop()
		id, _, err := datadir.Read(vfs.OS(), n.Dir())
		check(err)
		expect(t, "the format version, which keeps the release out", id.Format, datadir.Format)
	}
	s.auth = true
	nodes = s.openAll(dir)
	for _, era := range eras {
		checkAccess(t, nodes[0], era)
	}
}

// openAll starts the nodes whose directories are in dir, and waits for them to finish the upgrade.
func (s *site) openAll(dir string) (nodes []*node) {
	if len(s.peers) == 0 {
		nodes = append(nodes, must(s.open(filepath.Join(dir, "1"), nil)))
	}
	for id := range s.peers {
		data := filepath.Join(dir, fmt.Sprint(id))
		nodes = append(nodes, must(s.open(data, membership.New(s.memberConfig(data, id)))))
	}
	awaitRules(s.t, shard.RulesNewest, nodes...)
	// Until then, clients would be sent to the addresses that the fixture's writer had.
	for _, n := range nodes {
		for _, other := range nodes {
			eventually(s.t, func() error {
				if len(nodes) > 1 && n.View().Nodes[other.NodeID()].Kafka[listenerName] != other.addr {
					return fmt.Errorf("node %d has not heard where node %d is", n.NodeID(), other.NodeID())
				}
				return nil
			})
		}
	}
	return nodes
}

func awaitRules(t *testing.T, rules uint16, nodes ...*node) {
	t.Helper()
	for _, n := range nodes {
		eventually(t, func() error {
			if got := n.Driver().Rules(); got != rules {
				return fmt.Errorf("node %d is on version %d of the rules, not %d", n.NodeID(), got, rules)
			}
			return n.ready()
		})
	}
}

// checkFiles wants every kind of file, and no damage.
func checkFiles(t *testing.T, dir string) {
	for _, pattern := range []string{"topics/*/*.log", "topics/*/*.*.log", "topics/*/*.seek", "topics/*/*.txnindex", "topics/*/ids/*.run", "ids/*/ids/*.run"} {
		if len(must(fs.Glob(os.DirFS(dir), pattern))) == 0 {
			t.Errorf("%s has no %s", dir, pattern)
		}
	}
	for _, finding := range must(verify.Run(vfs.OS(), dir, verify.Options{})).Findings {
		t.Errorf("verify found %+v", finding)
	}
}

// reader checks one era's contents.
type reader struct {
	t     *testing.T
	ctx   context.Context
	node  *node
	store *oncelog.Store
	kafka *kgo.Client
	facts *facts
	era   string
	// restored is set for a backup.
	restored bool
}

func newReader(t *testing.T, n *node, f *facts, era string) *reader {
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	r := &reader{t: t, ctx: ctx, node: n, store: oncelog.NewStore(embedded.Borrow(n.Broker.Broker)), facts: f, era: era}
	r.kafka = must(kgo.NewClient(kgo.SeedBrokers(n.addr), kgo.RecordPartitioner(kgo.ManualPartitioner())))
	t.Cleanup(r.kafka.Close)
	return r
}

func (r *reader) checkAll() {
	r.segments()
	r.compacted()
	r.deduplicated()
	r.deduplicatedAnywhere()
	r.idSet()
	r.idempotent()
	r.transactions()
	r.positions()
}

func (r *reader) topic(name string) *oncelog.Topic { return must(r.store.Topic(r.ctx, r.era+name)) }

// expectNextOffset checks the offset of the first record that a partition takes after its end.
func (r *reader) expectNextOffset(got, end int64) {
	if r.restored {
		expect(r.t, r.era+"the next offset is past the lost history", got >= end+shard.Leap, true)
	} else {
		expect(r.t, r.era+"next offset", got, end)
	}
}

func (r *reader) segments() {
	topic, next := r.topic("segments"), segmentStart
	for got, err := range topic.Read(r.ctx) {
		check(err)
		got.Time = got.Time.UTC()
		expect(r.t, r.era+"record", got, segmentRecord(next))
		next++
	}
	expect(r.t, r.era+"end", next, segmentRecords)
	want := segmentRecord(100)
	expect(r.t, r.era+"read by time", valuesOf(topic.Read(r.ctx, oncelog.FromTime(want.Time), oncelog.ToOffset(101))), []string{string(want.Value)})
	r.expectNextOffset(must(topic.Append(r.ctx, segmentRecord(0)))[0].Offset, segmentRecords)

	values := must(topic.Settings(r.ctx))
	expect(r.t, r.era+"the topic's setting", values["segment.bytes"], "1048576")
	expect(r.t, r.era+"the live default", values["max.message.bytes"], "2000000")
	if _, err := r.store.Topic(r.ctx, r.era+"deleted"); err == nil {
		r.t.Error("a deleted topic is back")
	}
}

func (r *reader) compacted() {
	var got []string
	for record, err := range r.topic("compacted").Read(r.ctx) {
		check(err)
		got = append(got, fmt.Sprintf("%d %s=%s", record.Offset, record.Key, record.Value))
	}
	expect(r.t, r.era+"compacted", got, []string{"7 key-1=value-7", "8 key-2=value-8", "9 key-0="})
}

// deduplicated sends every ID again, under both fingerprint keys, and the way that it first came.
func (r *reader) deduplicated() {
	for i, name := range []string{"orders", "orders-any", "orders-murmur2"} {
		topic := r.topic(name)
		expect(r.t, topic.Name()+" partitions", topic.Partitions(), 6)
		for j, result := range must(topic.Append(r.ctx, orders(0, orderIDs+1)...)) {
			expect(r.t, fmt.Sprint(topic.Name(), " duplicate ", j), result.Duplicate, j < orderIDs)
		}
		placed := placedOrders(topic.Name(), i == 1)
		check(r.kafka.ProduceSync(r.ctx, placed...).FirstErr())
		want := slices.Concat(numbered("order-", 0, orderIDs+1), numbered("placed-", 0, len(placed)))
		expect(r.t, topic.Name(), slices.Sorted(slices.Values(valuesOf(topic.Read(r.ctx)))), slices.Sorted(slices.Values(want)))
	}
	expect(r.t, r.era+"routing", must(r.topic("orders-any").Settings(r.ctx))["dedup.routing"], "any")
	expect(r.t, r.era+"routing", must(r.topic("orders-murmur2").Settings(r.ctx))["dedup.routing"], "murmur2")
}

// deduplicatedAnywhere sends the IDs again by other ways than they first came, also once the topic has grown.
func (r *reader) deduplicatedAnywhere() {
	for _, name := range []string{"orders", "orders-any"} {
		topic := r.topic(name)
		want := slices.Sorted(slices.Values(valuesOf(topic.Read(r.ctx)))) // Each value is its record's ID.
		for _, partitions := range []int32{6, 12} {
			if partitions > topic.Partitions() {
				check(topic.AddPartitions(r.ctx, partitions))
				topic = r.topic(name)
			}
			var keyed, keyless []oncelog.Record
			for _, id := range want {
				keyless = append(keyless, oncelog.Record{ID: id, Time: recordTime, Value: []byte(id)})
				keyed = append(keyed, oncelog.Record{ID: id, Time: recordTime, Value: []byte(id), Key: []byte("another-" + id)})
			}
			must(topic.Append(r.ctx, keyed...))
			must(topic.Append(r.ctx, keyless...))
			must(topic.Partition(partitions-1).Append(r.ctx, keyless...))
			expect(r.t, fmt.Sprint(topic.Name(), " with ", topic.Partitions(), " partitions"), slices.Sorted(slices.Values(valuesOf(topic.Read(r.ctx)))), want)
		}
	}
}

func (r *reader) idSet() {
	set := must(r.store.IDSet(r.ctx, r.era+"emails"))
	got := must(set.Lock(r.ctx, "another", append(numbered("mail-", 0, setIDs), "locked", "forgotten", "rolled-back")...))
	want := append(slices.Repeat([]oncelog.IDStatus{oncelog.IDExists}, setIDs), oncelog.IDBusy, oncelog.IDLocked, oncelog.IDLocked)
	expect(r.t, r.era+"IDs", got.Status, want)
	expect(r.t, r.era+"the lock's owner", must(set.Check(r.ctx, "mailer", "locked")).Status[0], oncelog.IDLocked)
}

func (r *reader) idempotent() {
	topic := r.topic("idempotent")
	for _, sequence := range []int32{1, 2} {
		expect(r.t, r.era+"offset", produceBatch(r.ctx, r.kafka, topic.Name(), r.facts.Idempotent[r.era], sequence), int64(sequence))
	}
	r.expectNextOffset(produceBatch(r.ctx, r.kafka, topic.Name(), r.facts.Idempotent[r.era], 3), 3)
	expect(r.t, topic.Name(), valuesOf(topic.Read(r.ctx)), numbered("sequence-", 0, 4))
	id, _, err := r.kafka.ProducerID(r.ctx)
	check(err)
	for _, era := range eras {
		if id == r.facts.Idempotent[era].ID || id == r.facts.OpenTxn[era].ID {
			r.t.Errorf("producer ID %d was given out again", id)
		}
	}
}

func (r *reader) transactions() {
	topic, open := r.topic("transactions"), r.facts.OpenTxn[r.era]
	expect(r.t, r.era+"committed", valuesOf(topic.Read(r.ctx)), []string{"committed", "committed again"})
	expect(r.t, r.era+"uncommitted", valuesOf(topic.Read(r.ctx, oncelog.Uncommitted())), []string{"committed", "aborted", "committed again", "open"})
	want := "committed,committed again,open,after"
	must(topic.Append(r.ctx, oncelog.Record{Time: recordTime, Value: []byte("after")}))
	if r.restored {
		// The producer has gone on since the backup, so it starts again, which aborts what was open.
		again := must(kgo.NewClient(kgo.SeedBrokers(r.node.addr), kgo.TransactionalID(r.era+"payer")))
		defer again.Close()
		_, _, err := again.ProducerID(r.ctx)
		check(err)
		want = "committed,committed again,after"
	} else {
		end := kmsg.EndTxnRequest{TransactionalID: r.era + "payer", ProducerID: open.ID, ProducerEpoch: open.Epoch, Commit: true}
		check(kerr.ErrorForCode(must(end.RequestWith(r.ctx, r.kafka)).ErrorCode))
	}
	eventually(r.t, func() error {
		if got := strings.Join(valuesOf(topic.Read(r.ctx)), ","); got != want {
			return fmt.Errorf("after the open transaction's end, %s holds %s", topic.Name(), got)
		}
		return nil
	})
}

func (r *reader) positions() {
	cursor := must(r.topic("segments").Partition(0).Cursor(r.ctx, r.era+"cursor"))
	var offsets []int64
	for len(offsets) < 4 {
		for _, record := range must(cursor.Next(r.ctx, 4-len(offsets))) {
			offsets = append(offsets, record.Offset)
		}
	}
	expect(r.t, r.era+"cursor", offsets, []int64{10, 11, 13, 15})

	fetch := kmsg.NewOffsetFetchRequest()
	fetch.Group = r.era + "group"
	expect(r.t, r.era+"group", must(fetch.RequestWith(r.ctx, r.kafka)).Topics[0].Partitions[0].Offset, segmentStart+3)
}

func checkAccess(t *testing.T, n *node, era string) {
	for _, pass := range []string{password, "wrong"} {
		login := must(kgo.NewClient(kgo.SeedBrokers(n.addr), kgo.SASL(scram.Auth{User: era + user, Pass: pass}.AsSha256Mechanism())))
		expect(t, era+"login with "+pass, login.Ping(t.Context()) == nil, pass == password)
		login.Close()
	}
	rules := must(n.ACLs(t.Context()))
	allowed := func(op acl.Operation) bool {
		return rules.Allow(&acl.Principal{User: era + user}, op, acl.Resource{Type: acl.TypeTopic, Name: era + "orders"})
	}
	expect(t, era+"may read, and may write", []bool{allowed(acl.Read), allowed(acl.Write)}, []bool{true, false})
}
