package main

import (
	"context"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/security/quota"
)

type quotaClient = oncelogv1connect.QuotaServiceClient

func newQuota(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "quota",
		Short: "Limit the rates of users and client IDs",
		Long: `Limit the rates of users and client IDs. Each node holds a client to its quotas by making it wait.
The quotas are producer_byte_rate and consumer_byte_rate, in bytes a second, and
request_percentage, the share of each second that a node may spend on the client's requests.
ENTITY is user=NAME, client-id=ID, or both. The name * is the default, for each that has no quota of its own.`,
		Example: `  oncelog quota set user=shop producer_byte_rate=10MiB
  oncelog quota set 'user=*' consumer_byte_rate=50MB request_percentage=200
  oncelog quota remove user=shop client-id=importer`,
	}
}

// everyName is how the command line writes a default.
const everyName = "*"

// parseQuotaEntity takes an entity's parts out of args. They are no flags, since --user is who logs in.
func parseQuotaEntity(args []string) (entity *oncelogv1.QuotaEntity, rest []string, err error) {
	entity = new(oncelogv1.QuotaEntity)
	for _, arg := range args {
		key, value, _ := strings.Cut(arg, "=")
		name, isDefault := &entity.User, &entity.DefaultUser
		if key == "client-id" {
			name, isDefault = &entity.ClientId, &entity.DefaultClientId
		} else if key != "user" {
			rest = append(rest, arg)
			continue
		}
		if value == "" || *name != "" || *isDefault {
			return nil, nil, usagef("give %s once, with a name or %s", key, everyName)
		}
		if *isDefault = value == everyName; !*isDefault {
			*name = value
		}
	}
	if len(rest) == len(args) {
		return nil, nil, usagef("give user=NAME, client-id=ID or both")
	}
	return entity, rest, nil
}

func parseQuotaValue(key, text string) (float64, error) {
	kind, err := quota.ParseKind(key)
	if err != nil {
		return 0, err
	}
	if kind == quota.Request {
		return strconv.ParseFloat(text, 64)
	}
	size, err := settings.ParseSize(text)
	return float64(size), err
}

func quotaCommand(a *app, use, short string, args cobra.PositionalArgs, work func(context.Context, quotaClient, []string) error) *cobra.Command {
	return serviceCommand(a, oncelogv1connect.NewQuotaServiceClient, &cobra.Command{Use: use, Short: short, Args: args}, work)
}

func newQuotaSet(a *app) *cobra.Command {
	return quotaCommand(a, "set ENTITY QUOTA=VALUE...", "Set quotas, and leave the entity's others as they are", cobra.MinimumNArgs(1), func(ctx context.Context, service quotaClient, args []string) error {
		entity, pairs, err := parseQuotaEntity(args)
		if err != nil {
			return err
		}
		if len(pairs) == 0 {
			return usagef("give a quota, such as producer_byte_rate=10MiB")
		}
		req := &oncelogv1.AlterQuotaRequest{Entity: entity, Set: map[string]float64{}}
		for _, pair := range pairs {
			key, text, _ := strings.Cut(pair, "=")
			if _, twice := req.Set[key]; twice {
				return usagef("%s is given twice", key)
			}
			if req.Set[key], err = parseQuotaValue(key, text); err != nil {
				return usagef("%q: %v", pair, err)
			}
		}
		res, err := service.AlterQuota(ctx, req)
		if err != nil {
			return err
		}
		a.notef("set %s", plural(len(req.Set), "quota"))
		if res.NotEnforced {
			a.notef("warning: this applies to nobody yet, since the server runs without --auth, where every client is the user %s", quota.Anonymous)
		}
		return a.print(req, nil)
	})
}

func newQuotaRemove(a *app) *cobra.Command {
	return quotaCommand(a, "remove ENTITY [QUOTA...]", "Remove an entity's quotas, or only those named", cobra.MinimumNArgs(1), func(ctx context.Context, service quotaClient, args []string) error {
		entity, keys, err := parseQuotaEntity(args)
		if err != nil {
			return err
		}
		req := &oncelogv1.AlterQuotaRequest{Entity: entity, Remove: keys}
		if len(keys) == 0 {
			req.Remove = []string{quota.Produce.String(), quota.Fetch.String(), quota.Request.String()}
		}
		if _, err := service.AlterQuota(ctx, req); err != nil {
			return err
		}
		a.notef("it has no %s of its own", strings.Join(req.Remove, " or "))
		return a.print(req, nil)
	})
}

func newQuotaList(a *app) *cobra.Command {
	return quotaCommand(a, "list", "List the quotas", cobra.NoArgs, func(ctx context.Context, service quotaClient, _ []string) error {
		res, err := service.ListQuotas(ctx, &oncelogv1.ListQuotasRequest{})
		if err != nil {
			return err
		}
		return a.print(res, quotaTable(res.Quotas))
	})
}

func quotaTable(quotas []*oncelogv1.Quota) func(*table) {
	return func(t *table) {
		t.row("USER", "CLIENT ID", "PRODUCE", "FETCH", "REQUEST TIME")
		for _, q := range quotas {
			e := q.GetEntity()
			t.row(quotaName(e.GetUser(), e.GetDefaultUser()), quotaName(e.GetClientId(), e.GetDefaultClientId()),
				quotaValue(q, quota.Produce), quotaValue(q, quota.Fetch), quotaValue(q, quota.Request))
		}
	}
}

func quotaName(name string, isDefault bool) string {
	switch {
	case isDefault:
		return everyName
	case name == "":
		return "-"
	case name == everyName || name == "-":
		return strconv.Quote(name)
	}
	return name
}

func quotaValue(q *oncelogv1.Quota, kind quota.Kind) string {
	value, set := q.Values[kind.String()]
	switch {
	case !set:
		return "-"
	case kind == quota.Request:
		return strconv.FormatFloat(value, 'g', -1, 64) + "%"
	}
	return settings.FormatSize(int64(min(value, math.Nextafter(math.MaxInt64, 0)))) + "/s"
}
