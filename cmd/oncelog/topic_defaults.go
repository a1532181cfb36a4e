package main

import (
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
)

func newTopicDefaults(a *app) *cobra.Command {
	var req oncelogv1.AlterDefaultsRequest
	var set []string
	var confirm confirmation
	cmd := confirm.define(&cobra.Command{
		Use:     "defaults",
		Short:   "Show or change the default settings of all topics, existing ones too, and the settings that all nodes share",
		Example: "  oncelog topic defaults --set retention.ms=30d --unset dedup.window.ms",
		Args:    cobra.NoArgs,
	})
	cmd.Flags().StringArrayVar(&set, "set", nil, "give a default as `NAME=VALUE`; may be repeated")
	cmd.Flags().StringArrayVar(&req.Unset, "unset", nil, "return the default with this `NAME` to its built-in value; may be repeated")
	return serviceCommand(a, oncelogv1connect.NewSettingsServiceClient, cmd, func(ctx context.Context, service oncelogv1connect.SettingsServiceClient, _ []string) (err error) {
		if req.Set, err = parseSettings(set); err != nil {
			return err
		}
		if len(req.Set)+len(req.Unset) > 0 {
			if ok, err := confirm.proceed(ctx, a, &oncelogv1.PreviewChangeRequest{Change: &oncelogv1.PreviewChangeRequest_Defaults{Defaults: &req}}); !ok {
				return err
			}
			if _, err := service.AlterDefaults(ctx, &req); err != nil {
				return err
			}
			a.notef("altered the defaults")
		}
		res, err := service.GetDefaults(ctx, &oncelogv1.GetDefaultsRequest{})
		if err != nil {
			return err
		}
		return a.print(res, func(t *table) {
			t.row("SETTING", "DEFAULT")
			for _, name := range slices.Sorted(maps.Keys(res.Defaults)) {
				t.row(name, res.Defaults[name])
			}
		})
	})
}
