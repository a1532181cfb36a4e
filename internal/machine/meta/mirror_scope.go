package meta

import (
	"slices"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// An ACLScope says which of a source's ACLs are about topics that are no longer, or never were, the source's.
type ACLScope struct {
	added acl.List
	// These are sorted names. Those in local are not copies of the source's, and include those in promoted that still exist.
	copied, promoted, local []string
}

// ScopeOf returns the scope of a mirror whose source lists some topics.
func (v *View) ScopeOf(m *Mirror, listed []string) *ACLScope {
	s := &ACLScope{added: m.Access.ACLs}
	for _, other := range v.Mirrors {
		if other.Cluster == m.Cluster {
			s.promoted = append(s.promoted, other.Promoted...)
		}
	}
	for _, t := range v.SortedTopics() {
		if t.Mirrored != nil && t.Mirrored.Cluster == m.Cluster {
			s.copied = append(s.copied, t.Name)
		} else {
			s.local = append(s.local, t.Name)
		}
	}
	for _, name := range listed {
		if _, promoted := slices.BinarySearch(m.Promoted, name); !promoted && v.Topics.Get(name) == nil {
			s.copied = append(s.copied, name)
		}
	}
	slices.Sort(s.promoted)
	slices.Sort(s.copied)
	return s
}

// coveredBy returns one of some sorted topics that a rule covers, or else the empty string.
func coveredBy(r acl.Rule, topics []string) string {
	first, _ := slices.BinarySearch(topics, r.Name)
	for _, i := range []int{first, 0} { // The second is for the wildcard.
		if r.Type == acl.TypeTopic && i < len(topics) && r.Covers(topics[i]) {
			return topics[i]
		}
	}
	return ""
}

// moved reports whether a rule is about promoted topics, and no copy.
func (s *ACLScope) moved(r acl.Rule) bool {
	return coveredBy(r, s.promoted) != "" && coveredBy(r, s.copied) == ""
}

// Opens returns a local topic that a rule gives a right to, or else the empty string.
func (s *ACLScope) Opens(r acl.Rule) string {
	if r.Deny {
		return ""
	}
	return coveredBy(r, s.local)
}

// Narrow returns the ACLs to follow, and those that are refused since they would open a local topic and no copy.
// The ACLs of promoted topics stay as they were, so closing those at the source does not close them here.
func (s *ACLScope) Narrow(source acl.List) (followed, refused acl.List) {
	added := ruleSet(s.added)
	for _, r := range source {
		switch {
		case s.moved(r):
		case !added[r] && s.Opens(r) != "" && coveredBy(r, s.copied) == "":
			refused = append(refused, r)
		default:
			followed = append(followed, r)
		}
	}
	return s.added.Select(s.moved).With(followed), refused
}
