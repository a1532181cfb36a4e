package node

import (
	"context"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// What a node has seen of a mirror's source is kept only in its memory, and is gathered for a status.

var reportMirror = shard.Define[meta.MirrorRef, MirrorReport](0x0690, shard.ModeRequest, "node.reportMirror").Since(shard.Rules2)

// MirrorReport is what one node knows of a mirror beyond what is stored.
type MirrorReport struct {
	// Survey is the node's last look at the source as a whole, or nil.
	Survey *MirrorSurvey `cbor:"1,keyasint,omitempty"`
	// Partitions are those that the node copies.
	Partitions map[shard.ID]CopyReport `cbor:"2,keyasint,omitempty"`
}

// MirrorSurvey is the result of following a source's topics, positions and ACLs once.
type MirrorSurvey struct {
	At time.Time `cbor:"1,keyasint"`
	// Contact is when the source last answered, and Error why the survey failed, if it did.
	Contact time.Time `cbor:"2,keyasint,omitzero"`
	Error   string    `cbor:"3,keyasint,omitempty"`
	// These have a cause for each topic that a local one is in the way of, that the source
	// no longer shows, or that could not be created or brought into line.
	Conflicts map[string]string `cbor:"4,keyasint,omitempty"`
	Missing   map[string]string `cbor:"5,keyasint,omitempty"`
	Failed    map[string]string `cbor:"6,keyasint,omitempty"`
	Skipped   []NotCopied       `cbor:"7,keyasint,omitempty"`
}

// NotCopied is something of the source's that a mirror leaves out.
type NotCopied struct {
	Kind   string `cbor:"1,keyasint"`
	Name   string `cbor:"2,keyasint"`
	Reason string `cbor:"3,keyasint"`
}

// CopyReport is how the copying of one partition goes.
type CopyReport struct {
	// Stable is the source's last stable offset as of Contact, which is zero before the first answer.
	Stable  int64     `cbor:"1,keyasint,omitempty"`
	Contact time.Time `cbor:"2,keyasint,omitzero"`
	Error   string    `cbor:"3,keyasint,omitempty"`
	// These are averages of the last few seconds. Gain is by how many offsets a second the lag falls.
	BytesPerSecond float64 `cbor:"4,keyasint,omitempty"`
	Gain           float64 `cbor:"5,keyasint,omitempty"`
	// Start is the source's log start.
	Start int64 `cbor:"6,keyasint,omitempty"`
}

// ReportMirrorsWith sets where this node's MirrorReports come from.
func (n *Node) ReportMirrorsWith(report func(meta.MirrorRef) MirrorReport) {
	n.mirrorReports.Store(&report)
}

// MirrorReport returns this node's own report.
func (n *Node) MirrorReport(ref meta.MirrorRef) MirrorReport {
	if report := n.mirrorReports.Load(); report != nil {
		return (*report)(ref)
	}
	return MirrorReport{}
}

func (n *Node) reportMirror(_ context.Context, ref *meta.MirrorRef) (*MirrorReport, error) {
	return new(n.MirrorReport(*ref)), nil
}

// MirrorReports returns the reports of the nodes that answer.
func (n *Node) MirrorReports(ctx context.Context, ref meta.MirrorRef) []*MirrorReport {
	nodes := n.View().SortedNodes()
	reports := make([]*MirrorReport, len(nodes))
	_ = fanout.Each(ctx, nodes, func(ctx context.Context, i int, member *meta.Node) error {
		if member.ID != n.NodeID() && n.Alive(member.ID) {
			reports[i], _ = callNode(ctx, n, member.ID, reportMirror, &ref) // Its partitions are shown without a report.
		}
		return nil
	})
	return append(slices.DeleteFunc(reports, func(r *MirrorReport) bool { return r == nil }), new(n.MirrorReport(ref)))
}

// ChangeItems is Change for a command that refuses the items of a list one by one, by their position.
func ChangeItems[Req any](ctx context.Context, n *Node, c meta.Command[Req], req *Req) (map[int]*fault.Error, *meta.View, error) {
	done, err := command(ctx, n, c, req)
	if err != nil {
		return nil, nil, err
	}
	return done.Refusals, n.View(), n.reconcile(ctx)
}
