package meta

import (
	"maps"
	"slices"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands on users and ACLs. Each is safe to send again.
var (
	// PutUser adds a user, or replaces the one of its name.
	PutUser = define(0x0160, "PutUser", putUser)
	// AlterCredentials adds the user if need be, and deletes one that is left with no credential.
	AlterCredentials = define(0x0161, "AlterCredentials", alterCredentials)
	// DeleteUser deletes a user by name, with the ACLs that name it.
	DeleteUser = define(0x0162, "DeleteUser", deleteUser)
	AddACLs    = define(0x0163, "AddACLs", addACLs)
	RemoveACLs = define(0x0164, "RemoveACLs", removeACLs)
)

// Limits on users and ACLs.
const (
	UsersMax = 10_000
	ACLsMax  = 50_000
)

// SortedUsers returns the users in order of name.
func (v *View) SortedUsers() []*auth.User { return sorted(v.Users) }

// setUser replaces a user, or with nil deletes it. A View's clones share
// Users, which changes seldom, so the map is copied here.
func (e *edit) setUser(name string, u *auth.User) error {
	old := e.Users[name]
	if old == nil && u != nil && len(e.Users) >= UsersMax {
		return fault.New(fault.LimitReached, "there are already %d users, which is the limit", UsersMax)
	}
	if old != nil && old.Admin && (u == nil || !u.Admin) && !slices.ContainsFunc(e.SortedUsers(), func(u *auth.User) bool { return u.Admin && u != old }) {
		return fault.New(fault.PolicyViolation, "%s is the only admin; add another first", name)
	}
	if e.Users = cloneMap(e.Users); u == nil {
		delete(e.Users, name)
		return nil
	}
	stored := *u
	if stored.Serial = e.index; old != nil {
		stored.Serial = old.Serial
	}
	e.Users[name] = &stored
	return nil
}

func putUser(e *edit, u *auth.User) error {
	if err := auth.CheckName(u.Name); err != nil {
		return err
	}
	return e.setUser(u.Name, u)
}

// CredentialsRequest changes one user's credentials, all or none.
type CredentialsRequest struct {
	Name   string                             `cbor:"1,keyasint"`
	Set    map[auth.Mechanism]auth.Credential `cbor:"2,keyasint,omitempty"`
	Delete []auth.Mechanism                   `cbor:"3,keyasint,omitempty"`
}

// secondStepWithin is how long after one mechanism's credential was set the other's is taken to be of the same password.
const secondStepWithin = 10 * time.Minute

// Outdates returns those of u's credentials that the request does not set, and that stand for an old password.
//
// Kafka's clients send a password salted, so two credentials cannot be compared. A request is
// therefore a new password, unless it adds the mechanism that u lacks and the other
// is recent. That is how Kafka's tools set one password for both.
func (req *CredentialsRequest) Outdates(u *auth.User, recent bool) (old []auth.Mechanism) {
	replaces := false
	for _, m := range auth.Mechanisms {
		_, held := u.Credentials[m]
		_, set := req.Set[m]
		if replaces = replaces || held && set; held && !set {
			old = append(old, m)
		}
	}
	if req.repeats(u) || recent && !replaces {
		return nil
	}
	return old
}

// repeats reports whether u already has every credential that the request sets.
func (req *CredentialsRequest) repeats(u *auth.User) bool {
	for m, c := range req.Set {
		if !slices.Equal(c.StoredKey, u.Credentials[m].StoredKey) {
			return false
		}
	}
	return true
}

func alterCredentials(e *edit, req *CredentialsRequest) error {
	if err := auth.CheckName(req.Name); err != nil {
		return err
	}
	u := auth.User{Name: req.Name}
	if old := e.Users[req.Name]; old != nil {
		u = *old
	}
	u.Credentials = cloneMap(u.Credentials)
	if e.rules >= shard.Rules2 && !req.repeats(&u) {
		recent := e.now.Sub(time.UnixMilli(u.NewestMs)).Abs() <= secondStepWithin
		for _, m := range req.Outdates(&u, recent) {
			delete(u.Credentials, m)
		}
		u.Newest, u.NewestMs = 0, 0
		if len(req.Set) == 1 {
			u.Newest, u.NewestMs = slices.Collect(maps.Keys(req.Set))[0], e.now.UnixMilli()
		}
	}
	maps.Copy(u.Credentials, req.Set)
	for _, m := range req.Delete {
		delete(u.Credentials, m)
	}
	if len(u.Credentials) == 0 {
		return e.setUser(u.Name, nil)
	}
	return e.setUser(u.Name, &u)
}

func deleteUser(e *edit, name *string) error {
	if e.Users[*name] == nil {
		return nil
	}
	if err := e.setUser(*name, nil); err != nil {
		return err
	}
	e.ACLs = e.ACLs.Select(func(r acl.Rule) bool { return r.User != *name })
	return nil
}

func addACLs(e *edit, rules *[]acl.Rule) error {
	all := e.ACLs.With(*rules)
	if len(all) > ACLsMax {
		return fault.New(fault.LimitReached, "there would be %d ACLs, over the limit of %d; prefixes take fewer", len(all), ACLsMax)
	}
	e.ACLs = all
	return nil
}

func removeACLs(e *edit, rules *[]acl.Rule) error {
	gone := make(map[acl.Rule]bool, len(*rules))
	for _, r := range *rules {
		gone[r] = true
	}
	e.ACLs = e.ACLs.Select(func(r acl.Rule) bool { return !gone[r] })
	return nil
}
