package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// mail is the queue that these tests use, on their topic.
var mail = Queue{Name: "mail", Topic: "hooks"}

// queueRig is a node with the topic "hooks".
type queueRig struct {
	*Broker
	t   *testing.T
	ctx context.Context
	cfg node.Config
}

// withQueueRig runs a test in virtual time. The topic has some partitions, and change may alter the node's Config.
func withQueueRig(t *testing.T, partitions int32, change func(*node.Config), test func(*queueRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &queueRig{t: t, ctx: t.Context(), cfg: node.Config{Dir: "data", FS: memfs.New()}}
		if change != nil {
			change(&r.cfg)
		}
		r.start()
		defer func() { _ = r.node.Close() }()
		r.create("hooks", partitions, nil)
		test(r)
	})
}

func (r *queueRig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *queueRig) refused(what string, err error, code fault.Code, says string) {
	r.t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), says) {
		r.t.Errorf("%s gave %v, want %s that says %q", what, err, code, says)
	}
}

func (r *queueRig) start() {
	r.t.Helper()
	var err error
	r.Broker, err = open(r.cfg)
	r.check(err)
}

func (r *queueRig) create(name string, partitions int32, values settings.Values) *meta.Topic {
	r.t.Helper()
	topic, _, err := r.CreateTopic(r.ctx, NewTopic{Name: name, Partitions: partitions, Replicas: Default, Settings: values})
	r.check(err)
	return topic
}

func (r *queueRig) partition(topic string, index int32) Partition {
	r.t.Helper()
	p, err := r.Partition(r.ctx, topic, index)
	r.check(err)
	return p
}

// put appends records to a partition of "hooks". Each has the key "k".
func (r *queueRig) put(index int32, values ...string) {
	r.t.Helper()
	req := new(partition.AppendRequest)
	for _, v := range values {
		req.Records = append(req.Records, record.Record{Key: []byte("k"), Value: []byte(v)})
	}
	_, err := r.Append(r.ctx, r.partition("hooks", index), req)
	r.check(err)
}

func changes(pairs ...string) (a Alteration) {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		a.Changes = append(a.Changes, meta.Change{Name: name, Op: meta.Set, Value: value})
	}
	return a
}

func (r *queueRig) set(pairs ...string) {
	r.t.Helper()
	r.check(r.AlterQueue(r.ctx, "mail", changes(pairs...)))
}

// get receives with no wait, and fails unless it gets the jobs in want: each VALUE#ATTEMPT, sorted.
func (r *queueRig) get(want string) []Job {
	r.t.Helper()
	synctest.Wait() // A receive that has jobs does not wait for the other partitions' watches.
	got, err := r.Receive(r.ctx, mail, ReceiveRequest{Max: 100})
	r.check(err)
	slices.SortFunc(got.Jobs, func(a, b Job) int { return slices.Compare(a.Record.Value, b.Record.Value) })
	if text := showJobs(got.Jobs); text != want {
		r.t.Fatalf("received %q, want %q", text, want)
	}
	return got.Jobs
}

func showJobs(jobs []Job) string {
	var words []string
	for _, j := range jobs {
		words = append(words, fmt.Sprintf("%s#%d", j.Record.Value, j.Attempt))
	}
	return strings.Join(words, " ")
}

func (r *queueRig) try(s Settlement) error {
	r.t.Helper()
	verdicts, err := r.Settle(r.ctx, "mail", []Settlement{s})
	r.check(err)
	return verdicts[0]
}

func (r *queueRig) settle(action Action, jobs ...Job) {
	r.t.Helper()
	for _, j := range jobs {
		r.check(r.try(Settlement{Receipt: j.Receipt, Action: action}))
	}
}

// counts fails unless the queue has so many records waiting, in flight, retrying and dead.
func (r *queueRig) counts(want ...int64) QueueCounts {
	r.t.Helper()
	synctest.Wait()
	info, err := r.DescribeQueue(r.ctx, "mail")
	r.check(err)
	if got := []int64{info.Waiting, info.InFlight, info.Retrying, info.Dead}; !slices.Equal(got, want) {
		r.t.Fatalf("waiting, in flight, retrying and dead are %v, want %v", got, want)
	}
	return info.QueueCounts
}

// stored returns the committed records of a partition.
func (r *queueRig) stored(topic string, index int32) []record.Record {
	r.t.Helper()
	time.Sleep(time.Second)
	reply, err := partition.Read.Call(r.ctx, r.router, r.partition(topic, index).Shard, &partition.ReadRequest{To: -1})
	r.check(err)
	return reply.Records
}
