package timekeeper

import (
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
	"github.com/oncelog/oncelog/internal/testkit/shardtest"
)

const day = 24 * time.Hour

func newConfig(member bool) (Config, *shardtest.Clock) {
	clock := shardtest.NewClock()
	return Config{FS: memfs.New(), Dir: ".", Clock: clock, Log: slog.New(slog.DiscardHandler), Node: 1, Member: member}, clock
}

func start(cfg Config, stored ...int64) *Timekeeper {
	k := New(cfg)
	k.Recover(stored)
	return k
}

func TestNothingSeemsOlderThanItIsWhileWrongRunsAreApart(t *testing.T) {
	type event struct {
		wall int64
		at   time.Duration
	}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		cfg, clock := newConfig(false)
		var events []event
		var now time.Duration
		for run := range spansMax + 50 {
			var wrong time.Duration
			if run%40 == int(seed) {
				wrong = time.Duration(random.Int64N(int64(200*day))) - 100*day
			}
			clock.Step(wrong)
			k := start(cfg)
			wall, _ := k.Read()
			events = append(events, event{wall, now})
			up, down := time.Duration(random.Int64N(int64(time.Hour))), time.Duration(random.Int64N(int64(3*day)))
			clock.Advance(up)
			now += up
			for i := run % 7; i < len(events); i += 7 {
				if age := k.Age(events[i].wall, events[i].wall); age > now-events[i].at+2*Tolerance {
					t.Fatalf("seed %d, run %d: what was stored in run %d seems %v old, and is %v", seed, run, i, age, now-events[i].at)
				}
			}
			if err := k.Close(); err != nil {
				t.Fatal(err)
			}
			clock.Step(down - wrong)
			now += down
		}
	}
}

func TestRestartsDoNotBearOutAFarJumpAtOnce(t *testing.T) {
	cfg, clock := newConfig(false)
	k, stored := start(cfg), clock.Now().UnixNano()
	restart := func(after, want time.Duration) {
		t.Helper()
		if err := k.Close(); err != nil {
			t.Fatal(err)
		}
		clock.Step(after)
		if k = start(cfg); k.Age(stored, stored).Truncate(day) != want {
			t.Fatalf("after a stop of %v the age is %v, want %v", after, k.Age(stored, stored), want)
		}
	}
	restart(day, 0)
	restart(8*day, 0)
	restart(10*time.Minute, 0)
	restart(10*time.Minute, 0)
	restart(doubtFor, 8*day)
}

func TestWithoutAHistoryTheEntriesSayWhenTheNodeLastRan(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		cfg, clock := newConfig(false)
		if damaged {
			if err := vfs.WriteFileAtomic(cfg.FS, File, []byte("nonsense")); err != nil {
				t.Fatal(err)
			}
		}
		last := clock.Now().UnixNano()
		clock.Step(8 * day)
		if earlier := last - int64(day); start(cfg, 0, last, earlier).Age(earlier, earlier) != day {
			t.Errorf("damaged: %v: the jump was counted, or the day before it was not", damaged)
		}
	}
}

func TestAMemberGoesByTheMajority(t *testing.T) {
	for name, c := range map[string]struct {
		own     time.Duration
		peers   []time.Duration
		deletes bool
		named   string
	}{
		"all agree":             {0, []time.Duration{time.Second, -time.Second}, true, ""},
		"it is ahead":           {8 * day, []time.Duration{0, 0}, false, "node 1 is 192h0m0s ahead of the majority's"},
		"it is behind":          {-8 * day, []time.Duration{0, 0}, false, "node 1 is 192h0m0s behind the majority's"},
		"a peer is ahead":       {0, []time.Duration{0, 8 * day}, true, "node 3 is 192h0m0s ahead"},
		"one against one":       {8 * day, []time.Duration{0}, false, "no majority"},
		"the one peer is wrong": {0, []time.Duration{-8 * day}, false, "node 2 is 192h0m0s behind"},
		"no peer says":          {0, nil, true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, clock := newConfig(true)
			k := start(cfg)
			stored, elapsed := k.Read()
			right := stored - int64(elapsed)
			k.Compare(map[shard.NodeID]int64{2: right, 3: right}, 3)
			clock.Advance(time.Hour)
			if err := k.Close(); err != nil {
				t.Fatal(err)
			}
			clock.Step(c.own)
			k = start(cfg)
			peers := map[shard.NodeID]int64{}
			for i, by := range c.peers {
				peers[shard.NodeID(2+i)] = right + int64(by)
			}
			k.Compare(peers, 3)
			if wall, _ := k.Read(); time.Duration(wall-stored) != time.Hour {
				t.Errorf("it reads %v after the start, want an hour", time.Duration(wall-stored))
			}
			if age := k.Age(stored, stored); c.deletes && age != time.Hour || !c.deletes && age != 0 {
				t.Errorf("the age is %v", age)
			}
			if got := strings.Join(k.Problems(), "\n"); !strings.Contains(got, c.named) || c.named == "" && got != "" {
				t.Errorf("the problems are %q, want %q", got, c.named)
			}
		})
	}
}

func FuzzDecode(f *testing.F) {
	good, _ := encode(new(newHistory(1e18, true)))
	f.Add(good[:len(good)-4], int64(0))
	f.Fuzz(func(t *testing.T, body []byte, wall int64) {
		h, err := decode(seal(body))
		if err != nil {
			return
		}
		h.restart(wall)
		if i, _ := h.locate(wall); h.downtime(i, h.certainSkew()) < 0 || len(h.Spans) > spansMax {
			t.Fatalf("%+v", h)
		}
		h.cutoff(time.Hour)
	})
}
