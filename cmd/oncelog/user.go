package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/storage/datadir"
)

func newUser(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "user",
		Short: "Manage the users who may log in under --auth",
		Example: `  oncelog user add root --admin --data ./oncelog-data --new-password-file root.pw
  oncelog user add billing --new-password-file billing.pw --user root --password-file root.pw`,
	}

}

type accessClient = oncelogv1connect.AccessServiceClient

func accessCommand(a *app, use, short string, args cobra.PositionalArgs, work func(context.Context, accessClient, []string) error) *cobra.Command {
	return serviceCommand(a, oncelogv1connect.NewAccessServiceClient, &cobra.Command{Use: use, Short: short, Args: args}, work)
}

func newUserAdd(a *app) *cobra.Command {
	var (
		cmd               *cobra.Command
		dir, passwordFile string
		admin             bool
	)
	cmd = accessCommand(a, "add NAME", "Add a user, or give one a new password", cobra.ExactArgs(1), func(ctx context.Context, service accessClient, args []string) error {
		if passwordFile == "" {
			return usagef("give the password in a file, with --new-password-file")
		}
		password, err := readPassword(passwordFile)
		if err != nil {
			return err
		}
		if dir != "" {
			return addUserOffline(a, dir, args[0], password, admin)
		}
		req := &oncelogv1.PutUserRequest{Name: args[0], Password: []byte(password)}
		if cmd.Flags().Changed("admin") {
			req.Admin = &admin
		}
		res, err := service.PutUser(ctx, req)
		if err != nil {
			return err
		}
		if res.Existed {
			a.notef("gave user %s a new password", res.User.Name)
		} else {
			a.notef("added user %s", res.User.Name)
		}
		return a.print(res.User, nil)
	})
	cmd.Flags().StringVar(&passwordFile, "new-password-file", "", "read the user's new password from `FILE`")
	cmd.Flags().BoolVar(&admin, "admin", false, "let the user do everything, whatever the ACLs say")
	cmd.Flags().StringVar(&dir, "data", "", "add the user to the data directory `DIR` of a server that is not running")
	return cmd
}

func addUserOffline(a *app, dir, name, password string, admin bool) error {
	u, err := auth.NewUser(name, password, admin)
	if err != nil {
		return err
	}
	lock, err := datadir.Lock(vfs.OS(), dir)
	if errors.Is(err, fault.DirectoryLocked) {
		return fmt.Errorf("a server is running on %s: add the user through it, with --server in place of --data", dir)
	} else if err != nil {
		return err
	}
	if err := errors.Join(auth.AddToSeed(vfs.OS(), dir, u), lock.Close()); err != nil {
		return err
	}
	a.notef("user %s can log in once the server on %s has started", name, dir)
	return a.print(&oncelogv1.User{Name: name, Admin: admin}, nil)
}

func newUserList(a *app) *cobra.Command {
	return accessCommand(a, "list", "List the users", cobra.NoArgs, func(ctx context.Context, service accessClient, _ []string) error {
		res, err := service.ListUsers(ctx, &oncelogv1.ListUsersRequest{})
		if err != nil {
			return err
		}
		return a.print(res, func(t *table) {
			t.row("USER", "ADMIN", "MECHANISMS")
			for _, u := range res.Users {
				t.row(u.Name, u.Admin, strings.Join(u.Mechanisms, ","))
			}
		})
	})
}

func newUserDelete(a *app) *cobra.Command {
	var dryRun bool
	cmd := accessCommand(a, "delete NAME", "Delete a user and its ACLs", cobra.ExactArgs(1), func(ctx context.Context, service accessClient, args []string) error {
		res, err := service.DeleteUser(ctx, &oncelogv1.DeleteUserRequest{Name: args[0], DryRun: dryRun})
		if err != nil {
			return err
		}
		verb := "deleted"
		if dryRun {
			verb = "would delete"
		}
		a.notef("%s user %s and %s", verb, args[0], plural(len(res.Removed), "ACL"))
		return a.print(res, nil)
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be deleted, and delete nothing")
	return cmd
}
