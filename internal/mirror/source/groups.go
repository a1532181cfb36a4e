package source

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/settings"
)

const groupsInRequest = 200

// Group is a group that has a position in one of the topics.
type Group struct {
	Name string
	// Active says that it has members, so its positions may still move.
	Active bool
	// Pending says that a transaction has yet to commit or abort a newer position than one of these.
	Pending bool
	// Share says that it is a share group, whose positions are its start offsets.
	Share     bool
	Positions []Position
	Settings  settings.Values
}

// Position is the next offset that a group reads from a partition.
type Position struct {
	Topic     string
	Partition int32
	Offset    int64
	Metadata  string
}

// groupReader gathers the positions in some topics.
type groupReader struct {
	*Source
	topics  byName
	groups  map[string]*Group
	skipped []Skipped
}

// Groups returns the groups that have positions in the topics, in order of name.
func (s *Source) Groups(ctx context.Context, topics []Topic) ([]Group, []Skipped, error) {
	r := &groupReader{Source: s, topics: byName{}, groups: map[string]*Group{}}
	for i := range topics {
		r.topics[topics[i].Name] = &topics[i]
	}
	if err := ask(ctx, s, kmsg.NewPtrListGroupsRequest(), r.takeList); err != nil {
		return nil, nil, err
	}
	// Each step sees what the one before has found.
	if err := r.each(func(g *Group) bool { return !g.Share }, func(lot []string) error { return r.fetch(ctx, lot, true) }); err != nil {
		return nil, nil, err
	}
	if err := r.each(func(g *Group) bool { return g.Pending }, func(lot []string) error { return r.fetch(ctx, lot, false) }); err != nil {
		return nil, nil, err
	}
	if err := r.each(func(g *Group) bool { return g.Share }, func(lot []string) error { return r.fetchShares(ctx, lot) }); err != nil {
		return nil, nil, err
	}
	var found []Group
	for _, name := range slices.Sorted(maps.Keys(r.groups)) {
		if g := r.groups[name]; len(g.Positions) > 0 || g.Pending {
			slices.SortFunc(g.Positions, func(a, b Position) int {
				return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
			})
			found = append(found, *g)
		}
	}
	left, err := s.groupSettings(ctx, found)
	if err != nil {
		return nil, nil, err
	}
	slices.SortFunc(r.skipped, compareSkipped)
	return found, append(slices.Compact(r.skipped), left...), nil
}

func (r *groupReader) takeList(resp *kmsg.ListGroupsResponse) error {
	for _, g := range resp.Groups {
		idle := g.GroupState == "" || strings.EqualFold(g.GroupState, "Empty") || strings.EqualFold(g.GroupState, "Dead")
		r.groups[g.Group] = &Group{Name: g.Group, Active: !idle, Share: strings.EqualFold(g.GroupType, "share")}
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// each calls read with the names of the chosen groups, a request's worth at a time.
func (r *groupReader) each(chosen func(*Group) bool, read func(lot []string) error) error {
	var names []string
	for name, g := range r.groups {
		if chosen(g) {
			names = append(names, name)
		}
	}
	for lot := range slices.Chunk(names, groupsInRequest) {
		if err := read(lot); err != nil {
			return err
		}
	}
	return nil
}

func (r *groupReader) fetch(ctx context.Context, names []string, stable bool) error {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.RequireStable = stable
	for _, name := range names {
		wanted := kmsg.NewOffsetFetchRequestGroup()
		wanted.Group, r.groups[name].Positions = name, nil
		req.Groups = append(req.Groups, wanted)
	}
	return ask(ctx, r.Source, req, func(resp *kmsg.OffsetFetchResponse) (err error) {
		for _, g := range resp.Groups {
			err = cmp.Or(err, r.refusal(g.Group, g.ErrorCode))
			for _, t := range g.Topics {
				for _, p := range t.Partitions {
					err = cmp.Or(err, r.take(g.Group, Position{t.Topic, p.Partition, p.Offset, text(p.Metadata)}, p.ErrorCode))
				}
			}
		}
		return err
	})
}

func (r *groupReader) fetchShares(ctx context.Context, names []string) error {
	req := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	for _, name := range names {
		req.Groups = append(req.Groups, kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: name})
	}
	return ask(ctx, r.Source, req, func(resp *kmsg.DescribeShareGroupOffsetsResponse) (err error) {
		for _, g := range resp.Groups {
			err = cmp.Or(err, r.refusal(g.GroupID, g.ErrorCode))
			for _, t := range g.Topics {
				for _, p := range t.Partitions {
					err = cmp.Or(err, r.take(g.GroupID, Position{Topic: t.Topic, Partition: p.Partition, Offset: p.StartOffset}, p.ErrorCode))
				}
			}
		}
		return err
	})
}

func (r *groupReader) take(group string, p Position, code int16) error {
	switch g := r.groups[group]; {
	case g == nil || r.topics[p.Topic] == nil:
	case code == kerr.UnstableOffsetCommit.Code:
		g.Pending = true
	case code != 0:
		return r.refusal(group, code)
	case p.Offset >= 0:
		g.Positions = append(g.Positions, p)
	}
	return nil
}

// refusal returns the error of a code, unless it says that the group is gone or closed to us.
func (r *groupReader) refusal(group string, code int16) error {
	err := kerr.ErrorForCode(code)
	switch {
	case denied(err):
		r.skipped = append(r.skipped, Skipped{"group", group, "The source's user lacks the right to describe it or its topics."})
	case !errors.Is(err, kerr.GroupIDNotFound):
		return err
	}
	return nil
}
