# The bridge and Qwen Code's daemon in separate containers, which share only the workspace.
# Everyone who is admitted shares that workspace too: a daemon is one trust group.
# Copy compose/env.example to .env beside this file, fill it in, then run `docker compose up --detach --build`.
name: dingbridge

x-service: &service
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  bridge:
    <<: *service
    build: ..
    environment:
      DINGTALK_CLIENT_ID: ${DINGTALK_CLIENT_ID:?}
      DINGTALK_CLIENT_SECRET: ${DINGTALK_CLIENT_SECRET:?}
      QWEN_SERVER_TOKEN: ${QWEN_SERVER_TOKEN:?}
    volumes:
      # The folder, because a reload would not see a single mounted file that an editor has replaced.
      - ./compose:/etc/dingbridge:ro
      - state:/var/lib/dingbridge
      - workspace:/srv/workspace
    ports:
      - 127.0.0.1:8765:8765
    # Longer than shutdown_grace, so that running turns can finish.
    stop_grace_period: 40s
    depends_on:
      qwen:
        condition: service_healthy

  qwen:
    <<: *service
    build:
      context: ..
      args:
        AGENT: qwen
    entrypoint: [qwen]
    command: [serve, --hostname, 0.0.0.0, --port, "4170", --workspace, /srv/workspace, --no-web]
    environment:
      QWEN_SERVER_TOKEN: ${QWEN_SERVER_TOKEN:?}
      OPENAI_API_KEY: ${OPENAI_API_KEY:?}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:?}
      OPENAI_MODEL: ${OPENAI_MODEL:?}
    volumes:
      - qwen-home:/home/dingbridge
      # At the same path as in the bridge, since prompts name attachments by their path.
      - workspace:/srv/workspace
    healthcheck:
      test:
        - CMD
        - node
        - --eval
        - >-
          fetch('http://127.0.0.1:4170/health', {headers: {authorization: 'Bearer ' + process.env.QWEN_SERVER_TOKEN}})
          .then(response => process.exit(response.ok ? 0 : 1))
      interval: 10s
      start_period: 30s

volumes:
  state:
  workspace:
  qwen-home:
