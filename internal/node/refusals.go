package node

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// Most Kafka clients hide the message of a refusal, so the node that answers keeps count and logs it.

var listRefusals = shard.Define[shard.None, []Refusal](0x0650, shard.ModeRequest, "node.listRefusals").Since(shard.Rules2)

const (
	refusalMessageBytesMax = 1000
	// refusalLogEvery is how often one cause in one topic is logged, and refusalLogBurst how
	// many lines all of them may take at once. After that they get one a second.
	refusalLogEvery = time.Minute
	refusalLogBurst = 10
)

// Refusal counts the appends to a topic that were refused for one cause.
type Refusal struct {
	Topic string `cbor:"1,keyasint"`
	Cause string `cbor:"2,keyasint"`
	Count int64  `cbor:"3,keyasint"`
	// Last and Message are those of the latest.
	Last    time.Time `cbor:"4,keyasint"`
	Message string    `cbor:"5,keyasint"`
}

type refusalKey struct {
	topic meta.UUID
	cause string
}

type refusalCount struct {
	Refusal
	logged time.Time
}

// refusals holds at most one count for each cause and topic. Those of deleted topics go as it grows.
type refusals struct {
	mu      sync.Mutex
	counts  map[refusalKey]*refusalCount
	pruneAt int
	logging *rate.Limiter
}

func (r *refusals) prune(v *meta.View) {
	maps.DeleteFunc(r.counts, func(key refusalKey, c *refusalCount) bool {
		t := v.Topics.Get(c.Topic)
		return t == nil || t.ID != key.topic
	})
	r.pruneAt = 2 * len(r.counts)
}

// CountRefusal notes the outcome of an append to a topic, if that is a refusal, and returns it.
// An error that asks for a retry is none, and nor is a failure of the server.
func (n *Node) CountRefusal(topic string, err error) error {
	if err == nil || fault.Retriable(err) || fault.CodeOf(err).Class() == fault.ClassInternal {
		return err
	}
	v := n.View()
	t := v.Topics.Get(topic)
	if t == nil {
		return err
	}
	key, message, now := refusalKey{t.ID, fault.CauseOf(err)}, fmt.Sprintf("%.*s", refusalMessageBytesMax, err), time.Now()

	r := &n.refusals
	r.mu.Lock()
	if r.counts == nil {
		r.counts, r.logging = map[refusalKey]*refusalCount{}, rate.NewLimiter(1, refusalLogBurst)
	}
	c := r.counts[key]
	if c == nil {
		if len(r.counts) > r.pruneAt {
			r.prune(v)
		}
		c = &refusalCount{Refusal: Refusal{Topic: t.Name, Cause: key.cause}}
		r.counts[key] = c
	}
	c.Count, c.Last, c.Message = c.Count+1, now, message
	count, due := c.Count, now.Sub(c.logged) >= refusalLogEvery && r.logging.Allow()
	if due {
		c.logged = now
	}
	r.mu.Unlock()

	if due {
		n.log.Warn("an append was refused", "topic", t.Name, "cause", key.cause, "so_far", count, "error", message)
	}
	return err
}

// Refusals returns what this node has refused since it started, in no order.
func (n *Node) Refusals() []Refusal {
	r := &n.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prune(n.View())
	all := make([]Refusal, 0, len(r.counts))
	for _, c := range r.counts {
		all = append(all, c.Refusal)
	}
	return all
}

func (n *Node) listRefusals(context.Context, *shard.None) (*[]Refusal, error) {
	return new(n.Refusals()), nil
}

// AllRefusals adds up the Refusals of the live nodes, in order of topic and cause.
// With an error, it returns those of the nodes that answered.
func (n *Node) AllRefusals(ctx context.Context) ([]Refusal, error) {
	var others []shard.NodeID
	for _, node := range n.View().SortedNodes() {
		if node.ID != n.NodeID() && n.Alive(node.ID) && n.router.Rules() >= shard.Rules2 {
			others = append(others, node.ID)
		}
	}
	lists, errs := make([][]Refusal, len(others)), make([]error, len(others))
	_ = fanout.Each(ctx, others, func(ctx context.Context, i int, id shard.NodeID) error {
		var list *[]Refusal
		if list, errs[i] = callNode(ctx, n, id, listRefusals, &shard.None{}); errs[i] == nil {
			lists[i] = *list
		}
		return nil
	})
	all := append(n.Refusals(), slices.Concat(lists...)...)
	slices.SortFunc(all, func(a, b Refusal) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Cause, b.Cause), b.Last.Compare(a.Last))
	})
	var sums []Refusal
	for _, r := range all {
		if last := len(sums) - 1; last >= 0 && sums[last].Topic == r.Topic && sums[last].Cause == r.Cause {
			sums[last].Count += r.Count
		} else {
			sums = append(sums, r)
		}
	}
	return sums, cmp.Or(errs...)
}
