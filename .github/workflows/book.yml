name: Book

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pages: read
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bash .ci/run
        env:
          # The runner has no GPU, so there is no use in keeping gigabytes of CUDA wheels twice.
          PIP_NO_CACHE_DIR: "1"
      - if: github.event_name == 'push'
        id: pages
        uses: actions/configure-pages@v5
      - if: github.event_name == 'push'
        name: Render both editions for their addresses
        env:
          SITE: ${{ steps.pages.outputs.base_url }}
        run: |
          JUMPBOARD_SITE="$SITE" make site
          JUMPBOARD_SITE="$SITE/student" make student
          cp -r _build/student/html _build/html/student
          cp -r _build/html/notebooks _build/branch
          cp -r _build/student/html/notebooks _build/branch/student
      - if: github.event_name == 'push'
        uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - if: github.event_name == 'push'
        uses: actions/upload-artifact@v4
        with:
          name: notebooks
          path: _build/branch

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      contents: write
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      # Colab and Kaggle open a notebook from GitHub, so the site's buttons lead to this branch.
      - uses: actions/download-artifact@v4
        with:
          name: notebooks
      - name: Replace the branch of notebooks
        env:
          REMOTE: https://x-access-token:${{ github.token }}@github.com/${{ github.repository }}
        run: |
          git init --quiet --initial-branch notebooks
          git add --all
          git -c user.name="github-actions[bot]" -c user.email="github-actions[bot]@users.noreply.github.com" \
            commit --quiet --message "Generate the notebooks of $GITHUB_SHA"
          git push --force "$REMOTE" notebooks
      - id: deploy
        uses: actions/deploy-pages@v5
