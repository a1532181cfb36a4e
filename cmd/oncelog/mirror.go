package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
)

type mirrorClient = oncelogv1connect.MirrorServiceClient

func newMirror(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "mirror",
		Short: "Copy a Kafka or oncelog cluster with its offsets, to move in or to keep a standby",
		Long: `Copy a Kafka or oncelog cluster with its offsets, to move in or to keep a standby.
A mirror runs in the server. It copies committed records, topics' settings, groups' positions, ACLs and quotas,
and follows the source as it changes. Its topics can be read, and refuse writes until they are promoted.`,
		Example: `  oncelog mirror create kafka --from kafka-1:9092 --dry-run
  oncelog mirror create kafka --from kafka-1:9092 --client-config client.properties
  oncelog mirror status kafka --wait
  oncelog mirror verify kafka
  oncelog mirror promote kafka`,
	}
}

// mirrorCommand makes a command whose one argument is a mirror's name.
func mirrorCommand(a *app, use, short string, work func(ctx context.Context, service mirrorClient, name string) error) *cobra.Command {
	return serviceCommand(a, oncelogv1connect.NewMirrorServiceClient, &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(1)},
		func(ctx context.Context, service mirrorClient, args []string) error {
			return work(ctx, service, args[0])
		})
}

// patternFlag defines --topics. An empty one, as from a script's unset variable, would mean every topic.
func patternFlag(cmd *cobra.Command, target *string, usage string) {
	cmd.Flags().Var(&parsedFlag[string]{target: target, kind: "REGEXP", parse: func(text string) (string, error) {
		switch {
		case text == "":
			return "", usagef("it is empty; leave it out for all topics")
		case strings.Contains(text, ",") && !strings.Contains(text, "{"):
			return "", usagef("no topic's name has a comma; write several as 'a|b'")
		case *target != "":
			return *target + "|" + text, nil
		}
		return text, nil
	}}, "topics", usage)
}

func newMirrorCreate(a *app) *cobra.Command {
	var source sourceFlags
	var topics string
	var pairs []string
	var dryRun bool
	cmd := mirrorCommand(a, "create NAME --from HOST:PORT", "Start copying a cluster", func(ctx context.Context, service mirrorClient, name string) (err error) {
		spec := &oncelogv1.MirrorSpec{Name: name, Topics: topics, ThrottleBytes: source.throttle}
		if spec.Settings, err = parseSettings(pairs); err != nil {
			return err
		}
		if spec.Brokers, spec.Client, err = source.load(); err != nil {
			return err
		}
		if len(source.from) > 0 {
			spec.Brokers = source.brokers()
		}
		if len(spec.Brokers) == 0 {
			return usagef("give the source's address with --from, or as bootstrap.servers in --client-config")
		}
		if dryRun {
			return a.previewMirror(ctx, service, spec)
		}
		res, err := service.CreateMirror(ctx, &oncelogv1.CreateMirrorRequest{Spec: spec})
		if err != nil {
			return err
		}
		a.notef("created mirror %s; follow it with `oncelog mirror status %[1]s --wait`", name)
		if len(res.Mirror.Topics) == 0 && res.Mirror.Cause == "" {
			a.notef("warning: the source shows no topic to copy yet; --topics must match whole names")
		}
		return a.print(res.Mirror, func(t *table) { printMirror(t, res.Mirror, false) })
	})
	source.define(cmd)
	patternFlag(cmd, &topics, "copy only the topics whose whole name matches (default all but Kafka's internal ones)")
	cmd.Flags().StringArrayVar(&pairs, "set", nil, "give each topic a setting, as `NAME=VALUE`; may be repeated")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show what would be copied and what would not, and change nothing")
	return cmd
}

func newMirrorAlter(a *app) *cobra.Command {
	var source sourceFlags
	var cmd *cobra.Command
	cmd = mirrorCommand(a, "alter NAME", "Change a mirror's throttle, its source's addresses or its login", func(ctx context.Context, service mirrorClient, name string) (err error) {
		req := &oncelogv1.AlterMirrorRequest{Name: name, Brokers: source.brokers()}
		if _, req.Client, err = source.load(); err != nil {
			return err
		}
		if req.ClearClient = req.Client != nil; cmd.Flags().Changed("throttle") {
			req.ThrottleBytes = &source.throttle
		} else if len(req.Brokers) == 0 && !req.ClearClient {
			return usagef("give --throttle, --from, --client-config or the --source flags")
		}
		return a.alterMirror(ctx, service, req, "altered")
	})
	cmd.Long = cmd.Short + `.
--client-config, or any --source flag, replaces all of the mirror's TLS and login. The change is refused unless it reaches the same cluster.`
	source.define(cmd)
	return cmd
}

func newMirrorPause(a *app) *cobra.Command {
	return mirrorCommand(a, "pause NAME", "Stop copying for now; the topics still refuse writes", func(ctx context.Context, service mirrorClient, name string) error {
		return a.alterMirror(ctx, service, &oncelogv1.AlterMirrorRequest{Name: name, Paused: new(true)}, "paused")
	})
}

func newMirrorResume(a *app) *cobra.Command {
	return mirrorCommand(a, "resume NAME", "Go on copying", func(ctx context.Context, service mirrorClient, name string) error {
		return a.alterMirror(ctx, service, &oncelogv1.AlterMirrorRequest{Name: name, Paused: new(false)}, "resumed")
	})
}

func (a *app) alterMirror(ctx context.Context, service mirrorClient, req *oncelogv1.AlterMirrorRequest, done string) error {
	res, err := service.AlterMirror(ctx, req)
	if err != nil {
		return err
	}
	a.notef("%s mirror %s", done, req.Name)
	return a.print(res, nil)
}

func newMirrorDelete(a *app) *cobra.Command {
	return mirrorCommand(a, "delete NAME", "Remove a mirror and its login, and keep all that it has copied", func(ctx context.Context, service mirrorClient, name string) error {
		res, err := service.DeleteMirror(ctx, &oncelogv1.DeleteMirrorRequest{Name: name})
		if err != nil {
			return err
		}
		a.notef("deleted mirror %s", name)
		if n := len(res.NotPromoted); n > 0 {
			a.notef("it leaves %s not promoted; create the mirror again to go on copying, or open them as they are with `oncelog mirror promote %s --force`", plural(n, "topic"), name)
		}
		return a.print(res, nil)
	})
}

func newMirrorPromote(a *app) *cobra.Command {
	req := new(oncelogv1.PromoteMirrorRequest)
	cmd := mirrorCommand(a, "promote NAME", "Catch up, take the groups' last positions, and open the topics for writing", func(ctx context.Context, service mirrorClient, name string) error {
		req.Name = name
		stop := a.showMirrorProgress(ctx, service, name)
		res, err := service.PromoteMirror(ctx, req)
		if stop(); err != nil {
			return err
		}
		for _, warning := range res.Warnings {
			a.notef("warning: %s", printable(warning))
		}
		a.notef("promoted %s", plural(len(res.Topics), "topic"))
		return a.print(res, func(t *table) {
			for _, topic := range res.Topics {
				t.row(topic)
			}
		})
	})
	cmd.Long = cmd.Short + `.
Stop the source's producers and consumers first. A promoted topic is never copied again, and promoting all of them ends the mirror.`
	patternFlag(cmd, &req.Topics, "promote only the topics whose whole name matches")
	cmd.Flags().BoolVar(&req.Force, "force", false, "open the topics as they are, for a source that is gone")
	return cmd
}
