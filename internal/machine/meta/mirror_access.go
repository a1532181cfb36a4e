package meta

import (
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/quota"
	"github.com/oncelog/oncelog/internal/shard"
)

// FollowAccess makes the changes that a source has made since its mirror last looked. What was
// set or removed here is left as it is. It is all or none, and safe to send again.
var FollowAccess = define(0x0186, "FollowAccess", followAccess).since(shard.Rules2)

// MirrorAccess is a source's ACLs, quotas and groups' settings. A Mirror keeps only the ACLs that it added.
type MirrorAccess struct {
	ACLs          acl.List                   `cbor:"1,keyasint,omitempty"`
	Quotas        quota.Table                `cbor:"2,keyasint,omitempty"`
	GroupSettings map[string]settings.Values `cbor:"3,keyasint,omitempty"`
}

// AccessRequest has all that a source has now.
type AccessRequest struct {
	Mirror MirrorRef    `cbor:"1,keyasint"`
	Source MirrorAccess `cbor:"2,keyasint"`
}

func followAccess(e *edit, req *AccessRequest) error {
	old, err := e.runningMirror(req.Mirror)
	if err != nil {
		return err
	}
	// Each step only replaces a field, so a shallow copy keeps a refusal from changing anything.
	view, m := *e.View, *old
	draft := &edit{View: &view}
	if m.Access.ACLs, err = draft.followACLs(old.Access.ACLs, req.Source.ACLs); err != nil {
		return err
	}
	if err := draft.followQuotas(old.Access.Quotas, req.Source.Quotas); err != nil {
		return err
	}
	if err := draft.followGroupSettings(old.Access.GroupSettings, req.Source.GroupSettings); err != nil {
		return err
	}
	e.ACLs, e.Quotas, e.GroupSettings = view.ACLs, view.Quotas, view.GroupSettings
	m.Access.Quotas, m.Access.GroupSettings = req.Source.Quotas, req.Source.GroupSettings
	e.putMirror(m)
	return nil
}

// leaveAccess keeps what a mirror has copied for its successor, which would otherwise take it for this cluster's own,
// and never follow a revocation. That of an earlier mirror is kept for as long as one of its source's topics is.
func (e *edit) leaveAccess(m *Mirror) {
	if m.Finished {
		return
	}
	left := map[string]MirrorAccess{}
	for _, t := range e.Topics.All() {
		if t.Mirrored != nil {
			if access, ok := e.LeftAccess[t.Mirrored.Cluster]; ok {
				left[t.Mirrored.Cluster] = access
			}
		}
	}
	scope, access := e.ScopeOf(m, nil), m.Access
	access.ACLs = access.ACLs.Select(func(r acl.Rule) bool { return !scope.moved(r) }).With(left[m.Cluster].ACLs)
	left[m.Cluster] = access
	e.LeftAccess = left
}

func (e *edit) inheritAccess(m *Mirror) {
	if access, ok := e.LeftAccess[m.Cluster]; ok {
		m.Access, e.LeftAccess = access, cloneMap(e.LeftAccess)
		delete(e.LeftAccess, m.Cluster)
	}
}

func ruleSet(rules acl.List) map[acl.Rule]bool {
	set := make(map[acl.Rule]bool, len(rules))
	for _, r := range rules {
		set[r] = true
	}
	return set
}

// followACLs returns the ACLs that the mirror has added, and that the source still has.
func (e *edit) followACLs(added, source acl.List) (acl.List, error) {
	wasAdded, atSource, here := ruleSet(added), ruleSet(source), ruleSet(e.ACLs)
	fresh := []acl.Rule(source.Select(func(r acl.Rule) bool { return !wasAdded[r] && !here[r] }))
	e.ACLs = e.ACLs.Select(func(r acl.Rule) bool { return !wasAdded[r] || atSource[r] })
	return added.Select(func(r acl.Rule) bool { return atSource[r] }).With(fresh), addACLs(e, &fresh)
}

func (e *edit) followQuotas(before, source quota.Table) (err error) {
	var changes []quota.Change
	for _, q := range slices.Concat(before, source) {
		was, now, here := before.Of(q.Entity), source.Of(q.Entity), e.Quotas.Of(q.Entity)
		for kind := range quota.Kinds {
			if was[kind] != now[kind] && here[kind] == was[kind] {
				changes = append(changes, quota.Change{Entity: q.Entity, Values: map[quota.Kind]float64{kind: now[kind]}})
			}
		}
	}
	if len(changes) > 0 {
		e.Quotas, err = e.Quotas.With(changes)
	}
	return err
}

func (e *edit) followGroupSettings(before, source map[string]settings.Values) error {
	for _, group := range keysOfBoth(before, source) {
		req := GroupAlteration{Group: group}
		for _, name := range keysOfBoth(before[group], source[group]) {
			switch was, now := before[group][name], source[group][name]; {
			case was == now || e.GroupSettings[group][name] != was:
			case now == "":
				req.Changes = append(req.Changes, Change{Name: name, Op: Unset})
			default:
				req.Changes = append(req.Changes, Change{Name: name, Value: now})
			}
		}
		if len(req.Changes) == 0 {
			continue
		}
		if err := alterGroup(e, &req); err != nil {
			return err
		}
	}
	return nil
}

// keysOfBoth returns the keys that either map has, in order.
func keysOfBoth[M ~map[string]V, V any](a, b M) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
