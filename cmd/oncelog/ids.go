package main

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/protoconv"
)

func newIDs(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "ids",
		Short: "Lock, commit and roll back IDs, and manage the sets that hold them",
		Example: `  oncelog ids create emails --window 7d
  oncelog ids lock emails --owner "$$" order-17 && send-mail &&
    oncelog ids commit emails --owner "$$" order-17`,
	}

}

type idClient = oncelogv1connect.IDServiceClient

// serviceCommand makes cmd a client command that runs work against one service.
func serviceCommand[T any](a *app, newClient func(connect.HTTPClient, string, ...connect.ClientOption) T, cmd *cobra.Command, work func(context.Context, T, []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		service, err := stub(a, newClient)
		if err != nil {
			return err
		}
		return work(cmd.Context(), service, args)
	}
	return a.clientCommand(cmd)
}

func idsCommand(a *app, use, short string, args cobra.PositionalArgs, work func(context.Context, idClient, []string) error) *cobra.Command {
	return serviceCommand(a, oncelogv1connect.NewIDServiceClient, &cobra.Command{Use: use, Short: short, Args: args}, work)
}

// idSetFlags are the settings that create and alter take.
type idSetFlags struct {
	cmd                 *cobra.Command
	window, lockTimeout time.Duration
	shards              int32
}

func (f *idSetFlags) define(cmd *cobra.Command, windowDefault, timeoutDefault string) *cobra.Command {
	f.cmd = cmd
	durationFlag(cmd.Flags(), &f.window, "window", "how long a committed ID is remembered"+windowDefault)
	durationFlag(cmd.Flags(), &f.lockTimeout, "lock-timeout", "how long a lock lasts unless it is renewed"+timeoutDefault)
	return cmd
}

func (f *idSetFlags) set(name string) (*oncelogv1.IDSet, error) {
	for flag, value := range map[string]int64{"window": int64(f.window), "lock-timeout": int64(f.lockTimeout), "shards": int64(f.shards)} {
		if f.cmd.Flags().Changed(flag) && value <= 0 {
			return nil, usagef("--%s must be above zero", flag)
		}
	}
	return &oncelogv1.IDSet{Name: name, WindowMs: protoconv.CeilMillis(f.window), LockTimeoutMs: protoconv.CeilMillis(f.lockTimeout), Shards: f.shards}, nil
}

func summarizeIDSet(set *oncelogv1.IDSet) string {
	return fmt.Sprintf("ID set %s: window %s, lock timeout %s, %s", set.Name, settings.FormatMillis(set.WindowMs), settings.FormatMillis(set.LockTimeoutMs), plural(set.Shards, "shard"))
}

func newIDsCreate(a *app) *cobra.Command {
	var flags idSetFlags
	cmd := idsCommand(a, "create SET", "Create an ID set", cobra.ExactArgs(1), func(ctx context.Context, service idClient, args []string) error {
		set, err := flags.set(args[0])
		if err != nil {
			return err
		}
		res, err := service.CreateIDSet(ctx, &oncelogv1.CreateIDSetRequest{Set: set})
		if err != nil {
			return err
		}
		a.notef("created %s", summarizeIDSet(res.Set))
		return a.print(res.Set, nil)
	})
	cmd.Flags().Int32Var(&flags.shards, "shards", 0, "spread the set over `N` shards (default one for each node)")
	return flags.define(cmd, " (default 30d)", " (default 30s)")
}

func newIDsAlter(a *app) *cobra.Command {
	var flags idSetFlags
	var confirm confirmation
	return confirm.define(flags.define(idsCommand(a, "alter SET", "Change an ID set's window or lock timeout", cobra.ExactArgs(1), func(ctx context.Context, service idClient, args []string) error {
		set, err := flags.set(args[0])
		if err != nil {
			return err
		}
		if set.WindowMs == 0 && set.LockTimeoutMs == 0 {
			return usagef("give --window or --lock-timeout")
		}
		req := &oncelogv1.AlterIDSetRequest{Set: set}
		if ok, err := confirm.proceed(ctx, a, &oncelogv1.PreviewChangeRequest{Change: &oncelogv1.PreviewChangeRequest_IdSet{IdSet: req}}); !ok {
			return err
		}
		res, err := service.AlterIDSet(ctx, req)
		if err != nil {
			return err
		}
		a.notef("altered %s", summarizeIDSet(res.Set))
		return a.print(res.Set, nil)
	}), "", ""))
}

func newIDsList(a *app) *cobra.Command {
	return idsCommand(a, "list", "List the ID sets", cobra.NoArgs, func(ctx context.Context, service idClient, _ []string) error {
		res, err := service.ListIDSets(ctx, &oncelogv1.ListIDSetsRequest{})
		if err != nil {
			return err
		}
		return a.print(res, func(t *table) {
			t.row("SET", "WINDOW", "LOCK TIMEOUT", "SHARDS")
			for _, set := range res.Sets {
				t.row(set.Name, settings.FormatMillis(set.WindowMs), settings.FormatMillis(set.LockTimeoutMs), set.Shards)
			}
		})
	})
}

func newIDsDescribe(a *app) *cobra.Command {
	return idsCommand(a, "describe SET", "Show an ID set's settings, size and counts", cobra.ExactArgs(1), func(ctx context.Context, service idClient, args []string) error {
		res, err := service.DescribeIDSet(ctx, &oncelogv1.DescribeIDSetRequest{Name: args[0]})
		if err != nil {
			return err
		}
		return a.print(res, func(t *table) {
			t.row("Set:", res.Set.Name)
			t.row("Window:", settings.FormatMillis(res.Set.WindowMs))
			t.row("Lock timeout:", settings.FormatMillis(res.Set.LockTimeoutMs))
			t.row("Committed:", res.Stats.Committed)
			t.row("Duplicates:", res.Stats.Duplicates)
			t.row("Locks retaken:", res.Stats.Retaken)
			t.row("Commits without a lock:", res.Stats.Unlocked)
			t.row("Locks refused:", res.Stats.Refused)
			t.row()
			t.row("SHARD", "IDS", "LOCKS", "OLDEST", "DISK", "MEMORY", "LEADER", "REPLICAS")
			for _, s := range res.Shards {
				t.row(s.Shard, s.Stats.Ids, s.Stats.Locks, settings.Millis(s.Stats.OldestAgeMs).Round(time.Second),
					settings.FormatSize(s.Stats.DiskBytes), settings.FormatSize(s.Stats.MemoryBytes), s.Leader, formatNodes(s.Replicas))
			}
		})
	})
}

func newIDsDelete(a *app) *cobra.Command {
	var dryRun bool
	cmd := idsCommand(a, "delete SET", "Delete an ID set with all its IDs and locks", cobra.ExactArgs(1), func(ctx context.Context, service idClient, args []string) error {
		if !dryRun {
			res, err := service.DeleteIDSet(ctx, &oncelogv1.DeleteIDSetRequest{Name: args[0]})
			if err != nil {
				return err
			}
			a.notef("deleted ID set %s", args[0])
			return a.print(res, nil)
		}
		res, err := service.DescribeIDSet(ctx, &oncelogv1.DescribeIDSetRequest{Name: args[0]})
		if err != nil {
			return err
		}
		a.notef("would delete ID set %s, with %s and %s", args[0], plural(res.Stats.Ids, "ID"), plural(res.Stats.Locks, "lock"))
		return a.print(res, nil)
	})
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what would be deleted, and delete nothing")
	return cmd
}

func newIDsRotateKey(a *app) *cobra.Command {
	return idsCommand(a, "rotate-key", "Replace the key that fingerprints IDs, for every set and topic", cobra.NoArgs, func(ctx context.Context, service idClient, _ []string) error {
		res, err := service.RotateKey(ctx, &oncelogv1.RotateKeyRequest{})
		if err != nil {
			return err
		}
		a.notef("new IDs use key %d; %s will go once the IDs stored before now have expired", res.Generations[0], plural(len(res.Generations)-1, "older key"))
		return a.print(res, nil)
	})
}
