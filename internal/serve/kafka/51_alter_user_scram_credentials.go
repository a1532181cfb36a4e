package kafka

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
)

// AlterUserScramCredentials, v0. One user's changes are made all or none.

// credentialChanges gathers a request's changes to one user.
type credentialChanges struct {
	meta.CredentialsRequest
	named   []auth.Mechanism
	refusal error
}

func alterCredentials(c *call, req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse) {
	defer c.conn.spare()()
	denied := c.broker.Authorize(c.ctx, acl.Alter, acl.Cluster)
	var all []*credentialChanges
	byName := map[string]*credentialChanges{}
	changesTo := func(name string, m auth.Mechanism) *credentialChanges {
		changes := byName[name]
		if changes == nil {
			changes = &credentialChanges{refusal: cmp.Or(denied, auth.CheckName(name))}
			changes.Name, changes.Set = name, map[auth.Mechanism]auth.Credential{}
			byName[name], all = changes, append(all, changes)
		}
		if changes.refusal = cmp.Or(changes.refusal, m.Check()); changes.refusal != nil {
			return changes
		}
		if slices.Contains(changes.named, m) {
			changes.refusal = fault.New(fault.AlreadyExists, "the request changes the user's %s credential more than once", m)
		}
		changes.named = append(changes.named, m)
		return changes
	}
	for _, d := range req.Deletions {
		changes := changesTo(d.Name, auth.Mechanism(d.Mechanism))
		changes.Delete = append(changes.Delete, auth.Mechanism(d.Mechanism))
	}
	for _, u := range req.Upsertions {
		m := auth.Mechanism(u.Mechanism)
		if changes := changesTo(u.Name, m); changes.refusal == nil {
			changes.Set[m], changes.refusal = m.FromSalted(u.Salt, u.SaltedPassword, int(u.Iterations))
		}
	}
	for _, changes := range all {
		err := changes.refusal
		if err == nil {
			// The right was checked above, and an earlier change may have ended the caller's own login.
			err = c.broker.AlterCredentials(acl.Trusted(c.ctx), &changes.CredentialsRequest)
		}
		resp.Results = append(resp.Results,
			kmsg.AlterUserSCRAMCredentialsResponseResult{User: changes.Name, ErrorCode: adminCode(err), ErrorMessage: errorMessage(err)})
	}
}
