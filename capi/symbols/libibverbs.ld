/* A version script can give a symbol only one version. */
"ibv_query_gid_type@IBVERBS_PRIVATE_34" = ibv_query_gid_type;
"ibv_query_gid_type@IBVERBS_PRIVATE_57" = ibv_query_gid_type;
"ibv_query_gid_type@IBVERBS_PRIVATE_59" = ibv_query_gid_type;
"ibv_query_gid_type@IBVERBS_PRIVATE_64" = ibv_query_gid_type;
