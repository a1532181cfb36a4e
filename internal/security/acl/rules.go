package acl

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Everyone, as a rule's user, host or whole name, matches all.
const Everyone = "*"

const nameBytesMax = 1024

// Rule is one ACL: it allows or denies a user one operation on some resources.
type Rule struct {
	User     string       `cbor:"1,keyasint"`
	Host     string       `cbor:"2,keyasint"` // the client's IP address
	Op       Operation    `cbor:"3,keyasint"`
	Deny     bool         `cbor:"4,keyasint,omitempty"`
	Type     ResourceType `cbor:"5,keyasint"`
	Name     string       `cbor:"6,keyasint"`
	Prefixed bool         `cbor:"7,keyasint,omitempty"` // it covers every name that starts with Name
}

// Canonical returns r with its host spelled as connections' are, or why it is not a valid rule.
func (r Rule) Canonical() (Rule, error) {
	switch {
	case r.User == "" || len(r.User) > nameBytesMax || !utf8.ValidString(r.User):
		return r, fault.New(fault.InvalidRequest, "an ACL needs a user's name, or * for every user")
	case operationNames[r.Op] == "":
		return r, fault.New(fault.InvalidRequest, "%d is not an operation that an ACL can name", r.Op)
	case typeNames[r.Type] == "":
		return r, fault.New(fault.InvalidRequest, "%d is not a type of resource that an ACL can name", r.Type)
	case r.Name == "" || len(r.Name) > nameBytesMax || !utf8.ValidString(r.Name):
		return r, fault.New(fault.InvalidRequest, "an ACL needs a resource's name of 1 to %d bytes of UTF-8, or * for all", nameBytesMax)
	case r.Type == TypeCluster && r.Name != Cluster.Name:
		return r, fault.New(fault.InvalidRequest, "the cluster's name in an ACL is %s", Cluster.Name)
	case r.Host == Everyone:
		return r, nil
	}
	host := CanonicalHost(r.Host)
	if host == "" {
		return r, fault.New(fault.InvalidRequest, "an ACL's host is an IP address or *, not %.100q", r.Host)
	}
	r.Host = host
	return r, nil
}

// CanonicalHost returns the one spelling of an IP address, or "" if host is not one.
func CanonicalHost(host string) string {
	ip, err := netip.ParseAddr(host)
	if err != nil || len(host) > nameBytesMax {
		return ""
	}
	return ip.Unmap().String()
}

// Covers reports whether r's pattern matches a name.
func (r *Rule) Covers(name string) bool {
	if r.Prefixed {
		return strings.HasPrefix(name, r.Name)
	}
	return r.Name == name || r.Name == Everyone
}

// grants follows Kafka: the right to use or change a resource includes that to describe it.
// A denial implies nothing.
func (r *Rule) grants(op Operation) bool {
	switch {
	case r.Op == op || r.Op == All:
		return true
	case r.Deny:
		return false
	case op == Describe:
		return r.Op == Read || r.Op == Write || r.Op == Delete || r.Op == Alter
	}
	return op == DescribeConfigs && r.Op == AlterConfigs
}

func order(b bool) int {
	if b {
		return 1
	}
	return 0
}

func compareRules(a, b Rule) int {
	return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name), order(a.Prefixed)-order(b.Prefixed),
		cmp.Compare(a.Op, b.Op), cmp.Compare(a.Host, b.Host), order(a.Deny)-order(b.Deny))
}

// List is a set of rules, in order of user. It is replaced, never changed.
type List []Rule

// With returns rs and more.
func (rs List) With(more []Rule) List {
	all := slices.Concat(rs, more)
	slices.SortFunc(all, compareRules)
	return slices.Compact(all)
}

// Select returns the rules that keep accepts.
func (rs List) Select(keep func(Rule) bool) (kept List) {
	for _, r := range rs {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}

// each calls visit for the rules about p doing op to a type of resource, until it returns false.
func (rs List) each(p *Principal, op Operation, t ResourceType, visit func(*Rule) bool) {
	for _, user := range [...]string{p.User, Everyone} {
		i, _ := slices.BinarySearchFunc(rs, Rule{User: user, Type: t}, compareRules)
		for ; i < len(rs) && rs[i].User == user && rs[i].Type == t; i++ {
			if r := &rs[i]; (r.Host == Everyone || r.Host == p.Host) && r.grants(op) && !visit(r) {
				return
			}
		}
	}
}

// Allow reports whether some rule allows p an operation, and none denies it.
func (rs List) Allow(p *Principal, op Operation, on Resource) bool {
	allowed, denied := false, false
	rs.each(p, op, on.Type, func(r *Rule) bool {
		if r.Covers(on.Name) {
			allowed, denied = true, r.Deny
		}
		return !denied
	})
	return allowed && !denied
}

// AllowSome reports whether p may do op to some resource of a type, existing or not.
func (rs List) AllowSome(p *Principal, op Operation, t ResourceType) (some bool) {
	rs.each(p, op, t, func(r *Rule) bool {
		name := r.Name
		if r.Prefixed {
			name += "\x00" // It stands for the names that only a shorter prefix could deny.
		}
		some = !r.Deny && rs.Allow(p, op, Resource{t, name})
		return !some
	})
	return some
}

// AllowAll reports whether p may do op to every resource of a type, whatever its name.
func (rs List) AllowAll(p *Principal, op Operation, t ResourceType) bool {
	allowed, denied := false, false
	rs.each(p, op, t, func(r *Rule) bool {
		allowed, denied = allowed || r.Name == Everyone && !r.Prefixed, r.Deny
		return !denied
	})
	return allowed && !denied
}
