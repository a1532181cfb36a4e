package broker_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

const day = 24 * time.Hour

// clockRig is a single node with a topic and an ID set that keep everything for a week.
type clockRig struct {
	*brokertest.Broker
	t     *testing.T
	fs    *memfs.FS
	clock *shardtest.Clock
	topic *meta.Topic
}

func withClockRig(t *testing.T, name string, story func(*clockRig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := &clockRig{t: t, fs: memfs.New(), clock: shardtest.NewClock()}
			r.open()
			defer func() { r.must(r.Close()) }()
			_, err := r.CreateIDSet(t.Context(), "s", broker.IDSetOptions{Window: 7 * day, Shards: 1})
			r.must(err)
			r.topic = r.create("t", settings.Values{"dedup.window.ms": "7d", "retention.ms": "7d", "segment.ms": "1h"})
			story(r)
		})
	})
}

func (r *clockRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *clockRig) create(name string, values settings.Values) *meta.Topic {
	topic, _, err := r.CreateTopic(r.t.Context(), broker.NewTopic{Name: name, Partitions: 1, Replicas: broker.Default, Settings: values})
	r.must(err)
	return topic
}

func (r *clockRig) open() {
	var err error
	r.Broker, err = brokertest.Open(brokertest.Config{Dir: "data", FS: r.fs, Clock: r.clock})
	r.must(err)
}

// restart moves the system clock while the node is down. Downtime and a wrong clock look alike.
func (r *clockRig) restart(by time.Duration) {
	r.must(r.Close())
	r.clock.Step(by)
	r.open()
}

func (r *clockRig) crash(by time.Duration) {
	r.fs = r.fs.PowerCut(memfs.DropUnsynced, 0)
	_ = r.Close() // The power is off.
	r.clock.Step(by)
	r.open()
}

func (r *clockRig) step(by time.Duration) {
	r.clock.Step(by)
	r.run(time.Second)
}

// run lets time pass, and then everything that is due expire.
func (r *clockRig) run(d time.Duration) {
	r.clock.Advance(d)
	time.Sleep(6 * time.Minute)
	synctest.Wait()
}

// store gives an ID to the set and the topic, and says how many of the two knew it.
func (r *clockRig) store(id string) (known int) {
	r.t.Helper()
	reply, err := r.CallIDs(r.t.Context(), "s", &idset.Call{Op: idset.Commit, Owner: "me", IDs: []string{id}})
	r.must(err)
	results, err := r.AppendRouted(r.t.Context(), r.topic, []record.Record{{ID: id, Value: []byte("v")}}, false)
	r.must(err)
	if results[0].Duplicate {
		known++
	}
	return known + 1 - len(reply.Flagged)
}

func (r *clockRig) wantStart(want int64) {
	r.t.Helper()
	for _, p := range r.LocalPartitions() {
		if got := p.Machine.Ends().Start; p.Topic == "t" && got != want {
			r.t.Fatalf("the log starts at %d, want %d", got, want)
		}
	}
}

func (r *clockRig) wantKnown(want int, ids ...string) {
	r.t.Helper()
	for _, id := range ids {
		if got := r.store(id); got != want {
			r.t.Fatalf("ID %q is known to %d of the set and the topic, want %d", id, got, want)
		}
	}
}

func TestAWrongClockExpiresNothingAndFreezesNothing(t *testing.T) {
	ways := map[string]func(*clockRig, time.Duration){"restart": (*clockRig).restart, "crash": (*clockRig).crash, "step": (*clockRig).step}
	for name, move := range ways {
		for _, wrong := range []time.Duration{8 * day, -8 * day, 3650 * day, -3650 * day} {
			withClockRig(t, fmt.Sprint(name, " by ", wrong), func(r *clockRig) {
				r.store("before")
				r.run(time.Minute)
				move(r, wrong)
				r.store("during")
				r.run(2 * day)
				r.wantStart(0)
				r.wantKnown(2, "before", "during")
				move(r, -wrong)
				r.store("after")
				r.run(4 * day)
				r.restart(time.Second)
				r.run(time.Minute)
				r.wantStart(0)
				r.wantKnown(2, "before", "during", "after")

				r.run(day + time.Hour)
				r.wantStart(2)
				r.wantKnown(2, "after")
				r.wantKnown(0, "before", "during")
			})
		}
	}
}

func TestDowntimeNeverAgesWhatCameAfterIt(t *testing.T) {
	withClockRig(t, "weeks", func(r *clockRig) {
		r.store("old")
		r.restart(21 * day)
		r.run(day)
		r.store("new")
		r.run(6*day + time.Hour)
		r.wantStart(1)
		r.wantKnown(2, "new")
		r.wantKnown(0, "old")
	})
}

func TestAStoreThatIsOpenOnlyForMomentsExpiresThings(t *testing.T) {
	withClockRig(t, "daily", func(r *clockRig) {
		for i := range 20 {
			r.store(fmt.Sprint(i))
			r.clock.Advance(2 * time.Second)
			r.restart(day)
		}
		// The day after each was stored does not count, and nor does the last.
		r.wantStart(12)
		r.wantKnown(2, "12", "13", "19")
		r.wantKnown(0, "0", "11")
	})
}

func TestAWrongClockDropsNoTombstone(t *testing.T) {
	withClockRig(t, "ahead", func(r *clockRig) {
		topic := r.create("kv", settings.Values{"cleanup.policy": "compact", "delete.retention.ms": "1d", "max.compaction.lag.ms": "1h"})
		_, err := r.AppendRouted(r.t.Context(), topic, []record.Record{{Key: []byte("gone")}, {Key: []byte("k"), Value: []byte("v")}}, false)
		r.must(err)
		want := func(records int64) {
			r.t.Helper()
			if got := r.Compactions()[0].Machine.Log().Segments()[0].Records; got != records {
				r.t.Fatalf("%d records are left, want %d", got, records)
			}
		}
		r.run(2 * time.Hour)
		r.restart(8 * day)
		r.run(time.Hour)
		want(2)
		r.restart(-8 * day)
		r.run(day)
		want(1)
	})
}

func TestStatusReportsAClockThatIsFarAhead(t *testing.T) {
	withClockRig(t, "until it is put right", func(r *clockRig) {
		problems := func() string {
			status, err := r.Status(r.t.Context())
			r.must(err)
			return strings.Join(status.Problems, "\n")
		}
		r.restart(8 * day)
		if got := problems(); !strings.Contains(got, "the clock of node 1 is 192h0m0s ahead") {
			r.t.Fatalf("the problems are %q", got)
		}
		r.step(-8 * day)
		if got := problems(); got != "" {
			r.t.Fatalf("the problems are %q", got)
		}
	})
}
