package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func newACL(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "acl",
		Short: "Say what users may do",
		Long: `Say what users may do. Under --auth, what no ACL allows is denied, and a denial wins.

USER may be * for every user. A name that ends in * covers all that start with the rest.
The operations are read, write, create, delete, alter, describe, describe-configs,
alter-configs, cluster-action, idempotent-write and all. Each of read, write, delete and
alter includes describe.`,
		Example: `  oncelog acl add shop --allow write --topic orders
  oncelog acl add billing --allow read --topic 'orders*' --group billing
  oncelog acl add mailer --allow read,write --id-set emails`,
	}

}

// aclFlags describe a set of ACLs: each operation on each resource.
type aclFlags struct {
	allow, deny []string
	names       [len(namedTypes)][]string
	cluster     bool
	host        string
}

var namedTypes = [...]acl.ResourceType{acl.TypeTopic, acl.TypeGroup, acl.TypeTxn, acl.TypeIDSet}

func (f *aclFlags) define(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.allow, "allow", nil, "the `OPERATIONS` to allow, with commas between")
	flags.StringSliceVar(&f.deny, "deny", nil, "the `OPERATIONS` to deny")
	for i, t := range namedTypes {
		flags.StringArrayVar(&f.names[i], t.String(), nil, "on the "+t.String()+" of this `NAME`; may be repeated")
	}
	flags.BoolVar(&f.cluster, "cluster", false, "on the cluster as a whole")
	flags.StringVar(&f.host, "host", acl.Everyone, "only for clients at this IP `ADDRESS`")
	return cmd
}

func (f *aclFlags) acls(user string) (all []*oncelogv1.ACL, err error) {
	var resources []acl.Resource
	for i, t := range namedTypes {
		for _, name := range f.names[i] {
			resources = append(resources, acl.Resource{Type: t, Name: name})
		}
	}
	if f.cluster {
		resources = append(resources, acl.Cluster)
	}
	for _, on := range resources {
		name, prefixed := on.Name, false
		if name != acl.Everyone {
			name, prefixed = strings.CutSuffix(name, "*")
		}
		for i, op := range slices.Concat(f.allow, f.deny) {
			if _, err := acl.ParseOperation(op); err != nil {
				return nil, usageError{err}
			}
			all = append(all, &oncelogv1.ACL{
				User: strings.TrimPrefix(user, "User:"), Host: f.host, Operation: op, Deny: i >= len(f.allow),
				ResourceType: on.Type.String(), Resource: name, Prefixed: prefixed,
			})
		}
	}
	if len(all) == 0 {
		return nil, usagef("give --allow or --deny, and one of --topic, --group, --transactional-id, --id-set and --cluster")
	}
	return all, nil
}

func aclTable(acls []*oncelogv1.ACL) func(*table) {
	return func(t *table) {
		t.row("USER", "EFFECT", "OPERATION", "TYPE", "NAME", "HOST")
		for _, r := range acls {
			effect, name := "allow", r.Resource
			if r.Deny {
				effect = "deny"
			}
			if r.Prefixed {
				name += "*"
			}
			t.row(r.User, effect, r.Operation, r.ResourceType, name, r.Host)
		}
	}
}

func newACLAdd(a *app) *cobra.Command {
	var flags aclFlags
	return flags.define(accessCommand(a, "add USER", "Allow or deny a user operations", cobra.ExactArgs(1), func(ctx context.Context, service accessClient, args []string) error {
		acls, err := flags.acls(args[0])
		if err != nil {
			return err
		}
		req := &oncelogv1.AddACLsRequest{Acls: acls}
		res, err := service.AddACLs(ctx, req)
		if err != nil {
			return err
		}
		a.notef("added %s", plural(len(acls), "ACL"))
		if res.NotEnforced {
			a.notef("warning: ACLs are not enforced, since the server runs without --auth")
		}
		return a.print(req, nil)
	}))
}

func newACLList(a *app) *cobra.Command {
	return accessCommand(a, "list [USER]", "List the ACLs, or those that apply to one user", cobra.MaximumNArgs(1), func(ctx context.Context, service accessClient, args []string) error {
		res, err := service.ListACLs(ctx, &oncelogv1.ListACLsRequest{User: strings.Join(args, "")})
		if err != nil {
			return err
		}
		return a.print(res, aclTable(res.Acls))
	})
}

func newACLRemove(a *app) *cobra.Command {
	var flags aclFlags
	var dryRun bool
	cmd := accessCommand(a, "remove USER", "Remove the ACLs that add makes of the same flags", cobra.ExactArgs(1), func(ctx context.Context, service accessClient, args []string) error {
		acls, err := flags.acls(args[0])
		if err != nil {
			return err
		}
		res, err := service.RemoveACLs(ctx, &oncelogv1.RemoveACLsRequest{Acls: acls, DryRun: dryRun})
		switch {
		case err != nil:
			return err
		case len(res.Removed) == 0:
			return errors.New("there is no such ACL; `oncelog acl list` shows those there are")
		case dryRun:
			a.notef("would remove %s", plural(len(res.Removed), "ACL"))
		default:
			a.notef("removed %s", plural(len(res.Removed), "ACL"))
		}
		return a.print(res, aclTable(res.Removed))
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would be removed, and remove nothing")
	return flags.define(cmd)
}
