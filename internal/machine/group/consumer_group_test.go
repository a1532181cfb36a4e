package group

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// play runs one line of a story about group "g", and returns what came of it. Sessions last 10 s, and rebalances 30 s.
func play(r *rig, clients map[string]*client, line string) string {
	words := append(strings.Fields(line), "")
	verb, who, args := words[0], words[1], map[string]string{}
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		args[name] = cmp.Or(value, "yes")
	}
	number := func(name string, otherwise int32) int32 {
		if n, err := strconv.Atoi(args[name]); err == nil {
			return int32(n)
		}
		return otherwise
	}
	ctx, c := r.t.Context(), clients[who]
	switch verb {
	case "join":
		c = &client{r: r, id: who, instance: args["static"], classic: args["classic"] != "", topics: []string{"t"}, prefix: args["pattern"], assignor: args["assignor"]}
		clients[who] = c
		c.reset()
		fallthrough
	case "beat":
		if topics := args["topics"]; topics != "" {
			c.topics = strings.Split(topics, ",")
		}
		before := *c
		c.epoch = number("epoch", c.epoch)
		err := c.beat()
		outcome := c.String()
		if args["lost"] != "" || args["epoch"] != "" {
			*c = before
		} else if args["keeps"] != "" {
			c.owned = before.owned
		}
		if err != nil {
			return render(nil, err)
		}
		return outcome
	case "leave":
		return render(nil, c.leave(number("epoch", EpochLeave)))
	case "commit", "fetch":
		id := Identity{MemberID: c.id, Generation: number("epoch", c.epoch), BeforeEpochs: args["v8"] != ""}
		_, err := Fetch.Call(ctx, r, 0, &FetchRequest{Group: "g", Member: &id})
		if verb == "commit" {
			_, err = Commit.Call(ctx, r, 0, new(commitOf("g", id, Partition{Shard: 10, Topic: "t", Index: number("partition", 0)}, 1)))
		}
		return render(nil, err)
	case "state":
		d := call(r, Describe, Name{Group: "g"})
		return fmt.Sprintf("%s %s epoch %d with %d", map[bool]string{true: "consumer", false: "classic"}[d.Consumers], d.State, d.Generation, len(d.Members))
	case "topic":
		r.setTopic(who, number("partitions", 0))
	case "interval":
		r.metadata.timing.AssignmentInterval, _ = time.ParseDuration(who)
	case "wait":
		d, _ := time.ParseDuration(who)
		r.pass(d)
	case "restart":
		r.restart()
	default:
		r.t.Fatalf("unknown command: %s", line)
	}
	return ""
}

// In a script, what follows an arrow is what the command must give.
func TestConsumerStories(t *testing.T) {
	paths, _ := filepath.Glob("testdata/consumers/*")
	if len(paths) == 0 {
		t.Fatal("no stories")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			script, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			withRig(t, func(r *rig) {
				clients := map[string]*client{}
				for n, line := range strings.Split(string(script), "\n") {
					if command, want, _ := strings.Cut(line, " -> "); line != "" && line[0] != '#' {
						if got := play(r, clients, command); got != want {
							r.t.Fatalf("%s:%d: %s gave %q", path, n+1, line, got)
						}
					}
				}
			})
		})
	}
}

// settle has clients beat until the group is stable and none has more to do.
func settle(r *rig, clients []*client, each func()) {
	r.t.Helper()
	for range 60 {
		quiet := true
		for _, c := range clients {
			before := c.String()
			quiet = c.beat() == nil && c.String() == before && quiet
			each()
		}
		if quiet && call(r, Describe, Name{Group: "g"}).State == StateStable {
			return
		}
		r.pass(time.Second)
	}
	r.t.Fatalf("the group does not settle: %v", clients)
}

// Whatever happens, no two members that are in their sessions have one partition, and in the end each has one owner.
func TestRandomConsumersNeverShareAPartition(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { withRig(t, func(r *rig) { randomConsumers(r, seed) }) })
	}
}

func randomConsumers(r *rig, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 3))
	r.metadata.timing.AssignmentInterval = time.Duration(rng.IntN(2)) * time.Second
	r.setTopic("t", 7)
	r.setTopic("u", 3)
	clients, made := make([]*client, 5), 0
	start := func(i int) {
		made++
		c := &client{r: r, id: fmt.Sprint("m", made), topics: []string{"t"}, classic: i > 0 && rng.IntN(3) == 0, assignor: []string{"", "range"}[rng.IntN(2)]}
		if i >= 3 {
			c.instance = fmt.Sprint("static", i)
		}
		if i == 0 {
			c.prefix = "u"
		}
		c.reset()
		clients[i] = c
	}
	for i := range clients {
		start(i)
	}
	owners := func() map[TopicPartition]*client {
		owners := map[TopicPartition]*client{}
		known := map[string]bool{}
		if d, err := Describe.Call(r.t.Context(), r, 0, &Name{Group: "g"}); err == nil {
			for _, m := range d.Members {
				known[m.ID] = true
			}
		}
		for _, c := range clients {
			if !known[c.id] && c.joining == nil {
				c.owned = nil // Its session has ended, which a real client sees by its own clock.
			}
			for _, p := range c.owned {
				if other := owners[p]; other != nil && known[c.id] && known[other.id] {
					r.t.Fatalf("%s (%v) and %s (%v) share a partition", c.id, c, other.id, other)
				}
				owners[p] = c
			}
		}
		return owners
	}
	for range 200 {
		i := rng.IntN(len(clients))
		switch c := clients[i]; rng.IntN(24) {
		case 0:
			start(i) // The old process was killed.
		case 1:
			_ = c.leave([]int32{EpochLeave, EpochAway}[min(len(c.instance), rng.IntN(2))]) // It may not be a member.
			start(i)
		case 2:
			c.topics, c.rejoin = [][]string{{"t"}, {"u"}, {"t", "u"}}[rng.IntN(3)], true
		case 3:
			r.setTopic("t", r.metadata.topics["t"].Partitions+1)
		case 4:
			r.pass(0)
			r.restart()
		case 5, 6:
			r.pass(time.Duration(rng.IntN(4000)) * time.Millisecond)
		case 7:
			if !c.classic {
				_, _ = c.send(c.request()) // The reply is lost.
			}
		default:
			_ = c.beat() // It has acted on any error.
		}
		owners()
	}
	clients[0].topics = []string{"t"}
	settle(r, clients, func() { owners() })
	if got, want := len(owners()), int(r.metadata.topics["t"].Partitions)+3; got != want {
		r.t.Fatalf("%d of %d partitions have an owner: %v", got, want, clients)
	}
	r.pass(time.Minute)
	if l := r.m.leader; len(l.live)+len(l.consumers)+len(l.waiting) > 0 || r.m.state.groups["g"].memberCount() > 0 {
		r.t.Fatal("left alone, the group does not end empty")
	}
	r.restart()
}

func crowd(r *rig, size int) (clients []*client) {
	r.metadata.timing.AssignmentInterval = time.Second
	r.setTopic("t", int32(4*size))
	for i := range size {
		clients = append(clients, &client{r: r, id: fmt.Sprint("m", i), topics: []string{"t"}})
	}
	settle(r, clients, func() {})
	return clients
}

func TestALeaverPausesNobody(t *testing.T) {
	withRig(t, func(r *rig) {
		clients := crowd(r, 50)
		if err := clients[0].leave(EpochLeave); err != nil {
			t.Fatal(err)
		}
		clients = clients[1:]
		had := map[*client][]TopicPartition{}
		for _, c := range clients {
			had[c] = c.owned
		}
		settle(r, clients, func() {
			for c, partitions := range had {
				if slices.ContainsFunc(partitions, func(p TopicPartition) bool { return !contains(c.owned, p) }) {
					r.t.Fatalf("%s had to give up a partition, and has %v", c.id, c)
				}
			}
		})
		total := 0
		for _, c := range clients {
			total += len(c.owned)
		}
		if total != 200 {
			r.t.Fatalf("%d of 200 partitions have an owner", total)
		}
	})
}

func TestFormingAGroupCostsInProportion(t *testing.T) {
	cost := func(size int) (bytes int, assignments uint64) {
		withRig(t, func(r *rig) {
			clients := crowd(r, size)
			bytes, assignments = r.written/size, r.m.Stats().Rebalances
			r.written = 0
			if settle(r, clients, func() {}); r.written > 0 {
				t.Errorf("the heartbeats of a stable group wrote %d bytes", r.written)
			}
		})
		return bytes, assignments
	}
	smallBytes, smallAssignments := cost(50)
	if bytes, assignments := cost(800); bytes > smallBytes*5/4 || assignments > smallAssignments {
		t.Errorf("800 members took %d assignments and %d bytes each, and 50 took %d and %d", assignments, bytes, smallAssignments, smallBytes)
	}
}

func TestNoMemberLearnsWhatWasNotSaved(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTopic("t", 2)
		a := &client{r: r, id: "a", topics: []string{"t"}}
		r.lose = fault.OutcomeUnknown
		if err := a.beat(); !errors.Is(err, fault.CoordinatorNotAvailable) {
			t.Fatalf("a heartbeat that was not saved gave %v", err)
		}
		r.lose = nil
		settle(r, []*client{a}, func() {})
		r.restart()
		if before := a.String(); a.beat() != nil || a.String() != before || len(a.owned) != 2 {
			t.Fatalf("%v became %v after a restart", before, a)
		}
	})
}

func TestACommitThatLosesItsPartitionOnTheWayIsRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTopic("orders", 2)
		a, b := &client{r: r, id: "a", topics: []string{"orders"}}, &client{r: r, id: "b", topics: []string{"orders"}}
		settle(r, []*client{a}, func() {})
		r.beforeApply = func(op shard.Op) {
			if op.Code() == commitOp.Code() {
				settle(r, []*client{a, b}, func() {})
			}
		}
		moved := Partition{Shard: 12, Topic: "orders", Index: 1}
		refused(r, fault.StaleMemberEpoch, Commit, commitOf("g", a.identity(), moved, 5))
		r.wantOffset("g", moved, -1)
	})
}

func TestConsumersGuardTheirPositions(t *testing.T) {
	withRig(t, func(r *rig) {
		r.setTopic("orders", 1)
		r.standings[orders.Shard] = Protecting
		cursor := Cursor{Name: "g", Partition: orders}
		cursor.Reader = call(r, Open, OpenRequest{Cursor: cursor}).Reader
		a := &client{r: r, id: "a", topics: []string{"orders"}}
		settle(r, []*client{a}, func() {})
		call(r, Commit, commitOf("g", a.identity(), orders, 5))
		call(r, Commit, commitOf("g", a.identity(), refunds, 6))
		r.wantHeld(orders, GroupOffset{"g", 5})
		refused(r, fault.UnknownMember, Commit, commitOf("g", outside, orders, 0))
		refused(r, fault.GroupNotEmpty, Delete, Name{Group: "g"})
		if errs := call(r, DeleteOffsets, DeleteOffsetsRequest{Group: "g", Partitions: []Partition{orders, refunds}}).Errors; errs[0] == nil || errs[1] != nil {
			t.Fatalf("deleting the offsets of a subscribed topic and another gave %v", errs)
		}
		if d := call(r, Describe, Name{Group: "g"}); !slices.Equal(d.Assigned(&d.Members[0])["orders"], []int32{0}) {
			t.Fatalf("the member is described as %+v", d.Members)
		}
		if err := a.leave(EpochLeave); err != nil {
			t.Fatal(err)
		}
		refused(r, fault.CursorFenced, Ack, AckRequest{Cursor: cursor, Before: 9})
		r.wantOffset("g", orders, 5)
		call(r, Delete, Name{Group: "g"})
	})
}

func TestARefusedHeartbeatChangesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.m.cfg.ConsumersMax = 1
		r.setTopic("t", 1)
		a := &client{r: r, id: "a", topics: []string{"t"}}
		r.rules = shard.Rules1
		refused(r, fault.Unsupported, ConsumerHeartbeat, *a.request())
		r.rules = shard.Rules2
		huge := *a.request()
		huge.Topics = []string{strings.Repeat("x", groupBytesMax)}
		refused(r, fault.GroupFull, ConsumerHeartbeat, huge)
		refused(r, fault.UnknownGroup, Describe, Name{Group: "g"})

		settle(r, []*client{a}, func() {})
		r.written, huge.Epoch = 0, a.epoch
		refused(r, fault.GroupFull, ConsumerHeartbeat, huge)
		refused(r, fault.GroupFull, ConsumerHeartbeat, *(&client{id: "b"}).request())
		refused(r, fault.InvalidRequest, ConsumerHeartbeat, *(&client{id: strings.Repeat("b", NameBytesMax+1)}).request())
		refused(r, fault.InvalidRequest, ConsumerHeartbeat, *(&client{id: "a", instance: "new"}).request())
		if settle(r, []*client{a}, func() {}); r.written > 0 {
			t.Errorf("refusals wrote %d bytes", r.written)
		}
	})
}
